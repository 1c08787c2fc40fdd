import numpy as np
import pytest
import tensorflow as tf

from hparam.settings.settings import OptimizerSettings
from hparam.training.optimizer import AveragingOptimizer, orthogonalized


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (3, 16, 32)])
def test_a_matrix_keeps_its_directions_at_about_equal_strength(shape):
    matrices = np.random.default_rng(0).normal(0, 1e-4, shape).astype(np.float32)
    u, _, v = np.linalg.svd(matrices, full_matrices=False)

    rotated = u.mT @ orthogonalized(tf.constant(matrices)).numpy() @ v.mT

    assert np.abs(rotated - np.eye(16)).max() < 0.35
    assert np.abs(rotated * (1 - np.eye(16))).max() < 1e-3


def test_only_large_matrices_leave_adam_and_no_gradient_is_no_step():
    def steps(method, gradient):
        variables = [tf.Variable(tf.zeros(shape)) for shape in [(16, 16), (16, 2), (16,)]]
        optimizer = AveragingOptimizer(variables, [], 0.0, OptimizerSettings(method=method))
        optimizer.apply([tf.fill(each.shape, gradient) for each in variables], tf.constant(0.1))
        return [float(tf.reduce_mean(each)) for each in variables]

    adam, muon = steps("adamw", 1.0), steps("muon", 1.0)
    assert adam[0] < muon[0] < 0
    assert muon[1:] == adam[1:]
    assert steps("muon", 0.0) == [0, 0, 0]
