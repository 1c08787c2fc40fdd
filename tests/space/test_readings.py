"""A row's shape chooses its bodies. Where that leaves them open, its values do."""

import numpy as np
import pytest

from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from hparam.space.bodies import BODIES
from hparam.space.readings import Readings
from tests import builders

RANDOM = np.random.default_rng(0)
REGRESSION = {"y": {"kind": "regression"}}
SIGNAL = ("kernels", "conv1d", "mlp")


def bodies_of(folder, wanted="auto"):
    keys = inspect_dataset(open_dataset(folder), wanted).statistics.bodies["x"]
    return tuple(BODIES[key].name for key in keys)


def noise(*shape):
    return RANDOM.normal(size=(200, *shape))


def tones(n_steps):
    return np.sin(RANDOM.uniform(0.1, 1, (200, 1)) * np.arange(n_steps) + 9 * noise(1))


@pytest.mark.parametrize(
    ("x", "y_shape", "candidates"),
    [
        pytest.param(tones(40)[..., None], (), SIGNAL, id="short signal"),
        pytest.param(tones(300) + noise(300), (), SIGNAL, id="noisy flat signal"),
        pytest.param(noise(200).cumsum(axis=1), (), SIGNAL, id="spectrum"),
        pytest.param(np.dstack([tones(30)] * 3), (), (*SIGNAL[:2], "mixer", "mlp"), id="channels"),
        pytest.param(noise(100), (), ("mlp",), id="unrelated columns"),
        pytest.param(noise(100) + noise(1), (), ("mlp",), id="columns with a common factor"),
        pytest.param(noise(6, 7) > 0, (7,), ("conv2d", "mixer", "mlp"), id="board"),
        pytest.param(noise(8, 8, 3), (64,), ("conv2d", "mlp"), id="board with planes"),
        pytest.param(noise(8, 5) * [1, 1, 100, 1, 1], (), ("mixer",), id="items"),
        pytest.param(noise(52, 10).cumsum(axis=1), (52,), ("mixer",), id="items with targets"),
        pytest.param(noise(16, 16, 1), (16, 16, 1), ("conv2d",), id="field"),
        pytest.param(noise(28, 28), (), ("conv2d",), id="image"),
        pytest.param(noise(3, 100), (), ("mixer",), id="a few items with unrelated features"),
    ],
)
def test_the_bodies_to_try(tmp_path, x, y_shape, candidates):
    builders.write_dataset(tmp_path, {"x": x, "y": noise(*y_shape)}, {"y": {"kind": "regression"}})
    assert bodies_of(tmp_path) == candidates


@pytest.mark.parametrize(
    ("n_rows", "candidates"), [(1000, ("conv1d", "kernels", "mlp")), (4000, ("conv1d", "mlp"))]
)
def test_fixed_kernels_give_way_to_learnt_ones_as_rows_are_added(tmp_path, n_rows, candidates):
    arrays = {"x": np.resize(tones(40), (n_rows, 40)), "y": np.arange(n_rows) / 7}
    builders.write_dataset(tmp_path, arrays, {"y": {"kind": "regression"}})
    assert bodies_of(tmp_path) == candidates


@pytest.mark.parametrize("body", ["mlp", "conv1d"])
def test_the_setting_fixes_the_body(tmp_path, body):
    builders.write_dataset(tmp_path, {"x": tones(40), "y": noise()}, REGRESSION)
    assert bodies_of(tmp_path, body) == (body,)


def read(folder, x_shape, y_shape=(), wanted="auto"):
    arrays = {"x": np.zeros((8, *x_shape)), "y": np.zeros((8, *y_shape))}
    schema = open_dataset(builders.write_dataset(folder, arrays, REGRESSION)).schema
    readings = Readings.choose(schema, wanted, {}, n_rows=10_000)
    return BODIES[readings.bodies["x"][0]].name, readings.layouts["x"].grid


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "body", "grid"),
    [
        ((), (), "mlp", ()),
        ((500,), (), "mlp", ()),
        ((6, 1), (), "mlp", ()),
        ((52, 10), (), "mixer", (52,)),
        ((20, 20), (20, 3), "mixer", (20,)),
        ((28, 28), (10,), "conv2d", (28, 28)),
        ((9, 9, 4), (81,), "conv2d", (9, 9)),
        ((3, 32, 32), (), "conv2d", (32, 32)),
        ((256, 3), (), "conv1d", (256,)),
        ((256, 3), (256,), "conv1d", (256,)),
        ((2, 3, 4, 5), (), "mlp", ()),
    ],
)
def test_the_shape_of_a_row_chooses_its_body(tmp_path, x_shape, y_shape, body, grid):
    assert read(tmp_path, x_shape, y_shape) == (body, grid)


def test_a_body_can_be_chosen_but_must_suit_the_rows(tmp_path):
    assert read(tmp_path, (500,), wanted={"x": "conv1d"}) == ("conv1d", (500,))
    with pytest.raises(HparamError, match=r"reads rows of shape \[items, features\].*\[500\]"):
        read(tmp_path, (500,), wanted="mixer")
    with pytest.raises(HparamError, match="body names 'xx'"):
        read(tmp_path, (500,), wanted={"xx": "mlp"})
