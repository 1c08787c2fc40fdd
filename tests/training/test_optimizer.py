import keras
import numpy as np
import pytest
import tensorflow as tf

from hparam.settings.settings import OptimizerSettings
from hparam.training.optimizer import AveragingOptimizer, orthogonalized


@pytest.mark.parametrize("shape", [(1, 16, 48), (3, 16, 32)])
def test_orthogonalizing_keeps_singular_vectors_and_brings_singular_values_near_1(shape):
    matrices = np.random.default_rng(0).normal(0, 1e-4, shape).astype(np.float32)
    u, _, v = np.linalg.svd(matrices, full_matrices=False)

    rotated = u.mT @ orthogonalized(tf.constant(matrices)).numpy() @ v.mT

    assert np.abs(rotated - np.eye(16)).max() < 0.35
    assert np.abs(rotated * (1 - np.eye(16))).max() < 1e-3


def test_muon_updates_only_large_matrices_and_a_zero_gradient_changes_nothing():
    def steps(method, gradient):
        variables = [tf.Variable(tf.zeros(shape)) for shape in [(16, 16), (16, 2), (16,)]]
        optimizer = AveragingOptimizer(variables, [], 0.0, OptimizerSettings(method=method))
        optimizer.apply([tf.fill(each.shape, gradient) for each in variables], tf.constant(0.1))
        return [float(tf.reduce_mean(each)) for each in variables]

    adam, muon = steps("adamw", 1.0), steps("muon", 1.0)
    assert adam[0] < muon[0] < 0
    assert muon[1:] == adam[1:]
    assert steps("muon", 0.0) == [0, 0, 0]


def test_the_optimizer_matches_keras_adam_with_global_clipping():
    start = np.arange(6, dtype=np.float32).reshape(2, 3)
    ours, theirs = tf.Variable(start), keras.Variable(start)
    optimizer = AveragingOptimizer([ours], [tf.Variable(start)], 0, OptimizerSettings(clip_norm=2))
    reference = keras.optimizers.Adam(0.1, beta_2=0.99, epsilon=1e-8, global_clipnorm=2)

    for size in (0.1, 50, 0.5, 3):
        gradient = tf.constant(size * np.cos(start + size))
        norm = optimizer.apply([gradient], tf.constant(0.1))
        reference.apply([gradient], [theirs])
        assert float(norm) == pytest.approx(np.linalg.norm(gradient))
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=1e-6)


def test_weights_decay_but_biases_do_not_and_the_average_follows():
    variables = [tf.Variable([[1.0]]), tf.Variable([1.0])]
    averages = [tf.Variable([[0.0]]), tf.Variable([0.0])]
    optimizer = AveragingOptimizer(variables, averages, 0.5, OptimizerSettings(average_decay=0.9))
    optimizer.n_steps.assign(1000)

    optimizer.decay_and_average(tf.constant(3), tf.constant(0.1))

    assert [v.numpy().item() for v in variables] == pytest.approx([0.95**3, 1])
    assert averages[1].numpy().item() == pytest.approx(1 - 0.9**3)
