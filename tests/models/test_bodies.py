"""Each body learns what it is for, and its export gives the same scores."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import hparam
from hparam.data.dataset import open_dataset
from hparam.models.layers import activation_in
from hparam.models.network import Blueprint, Network
from hparam.profiling.inspection import inspect_dataset
from hparam.space.parameters import Params
from tests import builders, sessions

REGRESSION = {"y": {"kind": "regression"}}


def items(random, n):
    """Too few rows to learn 40 items apart. Each target needs the other input too."""
    x, shift = random.normal(size=(n, 40, 2)), random.normal(size=n)
    return {"x": x, "shift": shift, "y": np.abs(x[:, :, 0]) + shift[:, None]}


def test_a_mixer_with_shared_mixtures_learns_how_items_relate(tmp_path):
    x = np.random.default_rng(0).normal(size=(1000, 6, 2))
    arrays = {"x": x, "y": np.abs(np.roll(x[:, :, 0], 1, axis=1)) + x[:, :, 1] / 2}
    builders.write_dataset(tmp_path, arrays, REGRESSION)
    options = {"width": 16, "learning_rate": 0.01, "mixing": "shared"}

    progress, _ = sessions.Session(tmp_path, {"max_epochs": 12}, **options).train()

    assert progress.best.scores["y"].metrics["r2"] > 0.9


def bump(random, n):
    x, y = random.normal(0, 0.1, size=(n, 128, 1)), random.uniform(0, 3, n)
    x[np.arange(n), random.integers(128, size=n), 0] = y
    return {"x": x, "y": y}


def lagged(random, n):
    x = random.normal(size=(n, 200, 1))
    return {"x": x, "y": np.roll(x[:, :, 0], 3, axis=1)}


def spot(random, n):
    x, y = np.zeros((n, 2, 16, 16), np.uint8), random.integers(0, 255, n)
    x[np.arange(n), 1, random.integers(16, size=n), random.integers(16, size=n)] = y
    return {"x": x, "y": y}


def board(random, n):
    x = random.normal(size=(n, 5, 7, 2))
    return {
        "x": x,
        "y": (x[..., 0] + np.pad(x[:, 1:, :, 1], [(0, 0), (0, 1), (0, 0)])).reshape(n, 35),
    }


def pitch(random, n):
    y = random.uniform(0.2, 1, n)
    return {"x": np.sin(y[:, None] * np.arange(60) + random.uniform(0, 7, (n, 1))), "y": y}


def field(random, n):
    """Each cell's target depends on the far corner, and the sides do not halve evenly."""
    x = random.normal(0, 0.3, size=(n, 19, 17, 1))
    x[:, :4, :4] += (level := random.normal(size=(n, 1, 1, 1)))
    return {"x": x, "y": x + level}


def wiggle(random, n):
    x = random.uniform(-1, 1, size=(8 * n, 2))
    return {"x": x, "y": np.sin(12 * x[:, 0])}


@pytest.mark.parametrize(
    ("make", "params"),
    [
        (items, {"mixing": "residual"}),
        (items, {"mixing": "shared"}),
        (bump, {"body": "conv1d"}),
        (lagged, {}),
        (spot, {}),
        (board, {"dropout": 0.1}),
        (pitch, {"body": "kernels"}),
        (field, {"depth": 1}),
        (wiggle, {"embedding": "piecewise"}),
        (wiggle, {"embedding": "periodic", "members": 3}),
    ],
)
def test_bodies_and_embeddings_learn_and_export(tmp_path, make, params):
    arrays = make(np.random.default_rng(0), 400)
    inputs = [name for name in arrays if name != "y"]
    builders.write_dataset(tmp_path, arrays, REGRESSION, inputs=inputs)
    session = sessions.Session(tmp_path, {"max_epochs": 12}, width=16, learning_rate=0.01, **params)

    progress, _ = session.train()
    served = sessions.exported(session, tmp_path / "model")

    scores = served.score(session.validation, session.schema, session.statistics)
    assert progress.best.scores["y"].metrics["r2"] > 0.85
    assert scores["y"].loss == pytest.approx(progress.best.scores["y"].loss, rel=1e-4)


@pytest.mark.parametrize("changes", [{"mixing": "shared"}, {"activation": "silu", "dropout": 0.05}])
def test_a_mixer_learns_in_bfloat16_and_exports_in_float32(tmp_path, changes):
    arrays = items(np.random.default_rng(0), 400)
    builders.write_dataset(tmp_path, arrays, REGRESSION, inputs=["x", "shift"])
    options = {"width": 16, "learning_rate": 0.01, "precision": "bfloat16"}
    session = sessions.Session(tmp_path, {"max_epochs": 12}, **options, **changes)

    progress, _ = session.train()
    served = sessions.exported(session, tmp_path / "model")

    scores = served.score(session.validation, session.schema, session.statistics)
    assert progress.best.scores["y"].metrics["r2"] > 0.85
    assert scores["y"].loss == pytest.approx(progress.best.scores["y"].loss, rel=1e-4)


def test_the_relu_of_bfloat16_has_the_usual_values_and_gradients():
    x = tf.constant([-3e30, -1.5, -0.0, 0.0, 1e-30, 2.5], tf.bfloat16)
    upstream = tf.constant([1, -2, 3, -4, 5, -6], tf.bfloat16)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = activation_in("bfloat16", "relu")(x)

    assert y.numpy().tolist() == [0, 0, 0, 0, *x.numpy()[4:].tolist()]
    assert tape.gradient(y, x, upstream).numpy().tolist() == [0, 0, 0, 0, 5, -6]


def test_categories_alone_are_learnt_from():
    towns = np.random.default_rng(0).choice(list("abcdef"), 600)
    frame = pd.DataFrame({"town": towns, "y": [ord(town) ** 2 % 7 / 2 for town in towns]})
    session = sessions.Session(hparam.prepare(frame, out="d.m", target="y"), {"max_epochs": 10})

    assert session.train()[0].best.scores["y"].metrics["r2"] > 0.9


@pytest.mark.parametrize("body", ["auto", "conv1d"])
def test_a_signal_is_read_alike_whether_its_steps_come_first_or_last(tmp_path, body):
    tones = pitch(np.random.default_rng(0), 600)["x"].reshape(3, 200, 60)
    last = np.stack([tones[0], 50 * tones[1], 9 + tones[2]], axis=1)
    found = []
    for name, x in {"last": last, "first": last.swapaxes(1, 2).copy()}.items():
        arrays = {"x": x, "y": np.arange(200) / 7}
        dataset = open_dataset(
            builders.write_dataset(tmp_path / name, arrays, {"y": {"kind": "regression"}})
        )
        statistics = inspect_dataset(dataset, body).statistics
        network = Network(Blueprint(dataset.schema, statistics, Params(depth=1, width=4)))
        random = np.random.default_rng(0)
        network.set_weights([random.uniform(0, 0.1, each.shape) for each in network.weights])
        found.append((statistics.bodies["x"], network.predict_by_fold({"x": x[:5]})["y"]))

    convolution = "signal_with_changes"
    expected = ("kernels", convolution, "mixer", "mlp") if body == "auto" else (convolution,)
    assert found[0][0] == found[1][0] == expected
    np.testing.assert_allclose(found[0][1], found[1][1], rtol=1e-5)
