"""The user's own model, losses and augmentation, in the real loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from hparam import HparamError
from tests import builders, sessions


def sequential(*last):
    return lambda params, data: keras.Sequential([layers.Dense(params["width"], "relu"), *last])


def ending_in(last):
    def build(params, data):
        x = keras.Input(data.inputs["x"])
        return keras.Model(x, {"y": last(layers.Dense(1)(x))})

    return build


def by_name(params, data):
    inputs = {name: keras.Input(shape, name=name) for name, shape in data.inputs.items()}
    flat = layers.Concatenate()([layers.Flatten()(x) for x in inputs.values()])
    hidden = layers.Dense(64, "relu")(flat)
    outputs = {name: layers.Dense(int(np.prod(s)))(hidden) for name, s in data.outputs.items()}
    return keras.Model(inputs, outputs)


def test_a_model_with_several_inputs_and_heads_learns_and_keeps_its_masks(tmp_path):
    _, arrays = builders.every_head(tmp_path)
    session = sessions.Session(tmp_path, {"max_epochs": 15}, code={"model": by_name})
    progress, _ = session.train()

    for name, untrained in progress.history[0].scores.items():
        assert progress.best.scores[name].loss < 0.6 * untrained.loss, name
    policy = sessions.exported(session, tmp_path / "model")(arrays)["policy"]
    assert ((policy != 0) == arrays["legal"]).all()


def test_batch_statistics_are_those_of_the_averaged_weights_and_dropout_is_off(tmp_path):
    def build(params, data):
        # At this momentum, the working model's own statistics never leave 0 and 1.
        normalize = layers.BatchNormalization(momentum=0.99999, name="normalize")
        first = layers.Dense(32, bias_initializer=keras.initializers.Constant(5), name="first")
        last = [layers.ReLU(), layers.Dropout(0.2), layers.Dense(1)]
        return keras.Sequential([first, normalize, *last], name="own")

    session = sessions.Session(
        builders.regression(tmp_path), {"max_epochs": 25}, code={"model": build}
    )
    progress, _ = session.train()
    served = sessions.exported(session, tmp_path / "model")

    network, (rows,) = session.learner.averaged, session.training.blocks()
    own = network.keras_models[0].get_layer("own")
    activations = own.get_layer("first")(*network.encode(rows)).numpy()
    np.testing.assert_allclose(
        own.get_layer("normalize").moving_mean, activations.mean(0), rtol=1e-4
    )
    assert progress.best.scores["y"].metrics["r2"] > 0.8

    together, alone = served(rows)["y"], served({"x": rows["x"][:1]})["y"]
    assert alone[0] == pytest.approx(together[0], rel=1e-6)
    scores = served.score(session.validation, session.schema, session.statistics)
    assert scores["y"].metrics["rmse"] == pytest.approx(progress.best.value, rel=1e-5)


def test_weights_within_the_users_layers_and_models_keep_their_stored_names(tmp_path):
    """These names rest on private parts of Keras. If they change, stored models no longer load."""

    class Block(keras.Layer):
        def __init__(self):
            super().__init__()
            self.offset = self.add_weight((8,), "zeros", trainable=False)
            self.gain = self.add_weight((1,), "ones")
            self.steps = [layers.Dense(7, use_bias=False), layers.Dense(8, use_bias=False)]

        def call(self, x):
            return self.steps[1](self.steps[0](x)) * self.gain + self.offset

    def build(params, data):
        x = keras.Input(data.inputs["x"])
        inner = keras.Sequential([layers.Dense(2), layers.Dense(3, use_bias=False), Block()])
        return keras.Model(x, layers.Dense(1, use_bias=False)(inner(x)))

    session = sessions.Session(builders.regression(tmp_path), code={"model": build})
    network = session.learner.averaged

    assert {name: tuple(x.shape) for name, x in network.named_weights.items()} == {
        "Dense_0_0": (8, 1),
        "Block_0_0": (1,),
        "Block_0_1": (8,),
        "Dense_1_0": (7, 8),
        "Dense_2_0": (3, 7),
        "Dense_3_0": (2, 3),
        "Dense_4_0": (6, 2),
        "Dense_4_1": (2,),
    }
    assert len(network.layers(layers.Dense)) == 5


def test_a_layers_own_penalty_is_trained_on(tmp_path):
    def build(params, data):
        return keras.Sequential([layers.Dense(1, kernel_regularizer=keras.regularizers.L2(100))])

    session = sessions.Session(builders.regression(tmp_path), code={"model": build})
    for _ in range(10):
        session.learner.step()(next(session.blocks), 16, 0.02, [1])
    assert np.abs(session.learner.optimizer.variables[0]).max() < 0.05


def test_a_custom_loss_replaces_the_heads_own(tmp_path):
    def upper_decile(target, output):
        return tf.maximum(0.9 * (target - output), 0.1 * (output - target))

    data = builders.regression(tmp_path, noise=5)
    session = sessions.Session(data, code={"losses": {"y": upper_decile}}, width=4)
    for _ in range(15):
        session.learner.step()(next(session.blocks), 16, 0.01, [1])

    (rows,) = session.training.blocks()
    predicted = session.learner.averaged.predict(rows)["y"]
    assert np.mean(predicted > rows["y"]) == pytest.approx(0.9, abs=0.05)


def test_augmentation_changes_training_rows_only_and_is_seeded(tmp_path):
    def first_block(name):
        seeds = []

        def mirror(batch, seed):
            seeds.append(seed)
            return batch | {"y": -batch["y"]}

        session = sessions.Session(builders.regression(tmp_path / name), code={"augment": mirror})
        assert (next(session.blocks)["y"].numpy() < 0).all()
        assert (next(session.validation.blocks())["y"] > 0).all()
        return seeds[:10]

    seeds = first_block("one")
    assert seeds == first_block("two")
    assert len(set(seeds)) == 10


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"model": lambda params, data: None}, "returned None. Have it return a keras.Model"),
        (
            {"model": sequential(layers.Dense(3, name="last"))},
            r"shape \[3\] for 'y', which needs \[1\]",
        ),
        ({"model": sequential(layers.Dense(1, "sigmoid", name="last"))}, "ends in a sigmoid"),
        ({"model": ending_in(keras.ops.sigmoid)}, "ends in a sigmoid"),
        ({"model": ending_in(layers.Dense(1, "sigmoid", name="last"))}, "ends in a sigmoid"),
        ({"losses": {"y": lambda y, p: tf.reduce_mean(y - p)}}, "Leave the averaging to hparam"),
        ({"augment": lambda batch, seed: batch["x"]}, "must return a dict of x, y"),
        ({"augment": lambda batch, seed: batch | {"y": batch["y"][1:]}}, "keep every shape"),
    ],
)
def test_a_function_that_breaks_its_contract_is_told_how(tmp_path, code, message):
    with pytest.raises(HparamError, match=message):
        sessions.Session(builders.regression(tmp_path), {"max_epochs": 1}, code=code).train()
