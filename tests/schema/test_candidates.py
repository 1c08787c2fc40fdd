"""Where a row's shape leaves the body open, its values say which bodies are worth a trial."""

import numpy as np
import pytest

from hparam.data.dataset import open_dataset
from hparam.models.network import Blueprint, Network
from hparam.profiling.inspection import inspect_dataset
from hparam.space.parameters import Params
from tests import builders

RANDOM = np.random.default_rng(0)
SIGNAL = ("kernels", "conv1d", "mlp")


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
        pytest.param(noise(100), (), (), id="unrelated columns"),
        pytest.param(noise(100) + noise(1), (), (), id="columns with a common factor"),
        pytest.param(noise(6, 7) > 0, (7,), ("conv2d", "mixer", "mlp"), id="board"),
        pytest.param(noise(8, 8, 3), (64,), ("conv2d", "mlp"), id="board with planes"),
        pytest.param(noise(8, 5) * [1, 1, 100, 1, 1], (), (), id="items"),
        pytest.param(noise(52, 10).cumsum(axis=1), (52,), (), id="items with targets"),
        pytest.param(noise(16, 16, 1), (16, 16, 1), ("conv2d",), id="field"),
        pytest.param(noise(28, 28), (), (), id="image"),
        pytest.param(noise(3, 100), (), (), id="a few items with unrelated features"),
    ],
)
def test_the_bodies_to_try(tmp_path, x, y_shape, candidates):
    builders.write_dataset(tmp_path, {"x": x, "y": noise(*y_shape)}, {"y": {"kind": "regression"}})
    assert inspect_dataset(open_dataset(tmp_path)).statistics.candidates == candidates


@pytest.mark.parametrize(
    ("n_rows", "candidates"), [(1000, ("conv1d", "kernels", "mlp")), (4000, ("conv1d", "mlp"))]
)
def test_fixed_kernels_give_way_to_learnt_ones_as_rows_are_added(tmp_path, n_rows, candidates):
    arrays = {"x": np.resize(tones(40), (n_rows, 40)), "y": np.arange(n_rows) / 7}
    builders.write_dataset(tmp_path, arrays, {"y": {"kind": "regression"}})
    assert inspect_dataset(open_dataset(tmp_path)).statistics.candidates == candidates


@pytest.mark.parametrize(("body", "candidates"), [("mlp", ()), ("conv1d", ("conv1d",))])
def test_the_setting_fixes_the_body(tmp_path, body, candidates):
    builders.write_dataset(tmp_path, {"x": tones(40), "y": noise()}, {"y": {"kind": "regression"}})
    layout = inspect_dataset(open_dataset(tmp_path), body).statistics.inputs["x"].layout
    assert (layout.body, layout.candidates) == (body, candidates)


@pytest.mark.parametrize("body", ["auto", "conv1d"])
def test_a_signal_is_read_alike_whether_its_steps_come_first_or_last(tmp_path, body):
    last = np.stack([tones(70), 50 * tones(70), 9 + tones(70)], axis=1)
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
        found.append((statistics.candidates, network.predict_by_fold({"x": x[:5]})["y"]))

    assert found[0][0] == found[1][0] == (SIGNAL if body == "auto" else ("conv1d",))
    np.testing.assert_allclose(found[0][1], found[1][1], rtol=1e-5)
