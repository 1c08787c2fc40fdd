"""What a graph must avoid to run well on a GPU, and to run at all without one."""

import keras
import numpy as np
import tensorflow as tf

import hparam
from hparam.training.feed import block_spec
from tests import builders, sessions


def test_a_batch_keeps_no_values_in_int32_which_would_stay_on_the_host(tmp_path):
    path = hparam.prepare(builders.houses(), out=tmp_path / "data", target="class")
    options = {"embedding": "piecewise", "dropout": 0.1, "category_dropout": 0.1}
    session = sessions.Session(path, n_folds=2, **options)
    step, schema = session.learner.step(), session.schema

    block = block_spec(schema, step.replicas, has_folds=True)
    batch = tf.function(step._prepare, autograph=False).get_concrete_function(block, 0)
    specs = tf.nest.map_structure(
        lambda x: x if x is None else tf.TensorSpec(x.shape, x.dtype), batch.structured_outputs
    )
    train = tf.function(step._train_batch, autograph=False)
    graph = train.get_concrete_function(specs, 32, 0.1, [1.0]).graph

    # Values have no fixed length, unlike shapes. The axes of a broadcast have none either.
    on_host = {
        operation.type
        for operation in graph.get_operations()
        for x in operation.inputs
        if x.dtype == tf.int32 and x.shape.rank and x.shape[0] is None
        if x.op.type != "BroadcastGradientArgs"
    }
    assert on_host == {"Cast"}  # Of dropout's random bits, which a GPU draws and casts itself.


def test_a_recurrent_layer_trains_with_cudnn_but_is_exported_without(tmp_path):
    def build(params, data):
        both_ways = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True))
        return keras.Sequential([both_ways, keras.layers.GRU(2), keras.layers.Dense(1)])

    def choices(network):
        return [x.use_cudnn for x in network.layers(keras.layers.LSTM, keras.layers.GRU)]

    arrays = {"x": np.random.default_rng(0).normal(size=(40, 3, 2)), "y": np.arange(40) / 7}
    builders.write_dataset(tmp_path, arrays, {"y": {"kind": "regression"}})
    learner = sessions.Session(tmp_path, code={"model": build}).learner

    assert learner.predict(arrays)["y"].shape == (40,)
    assert choices(learner.averaged) == [False] * 3
    assert choices(learner._working) == ["auto"] * 3
