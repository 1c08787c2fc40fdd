"""The statistics go into every export, so none may give a row away."""

import numpy as np
import pytest

from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from tests import builders

RANDOM = np.random.default_rng(0)


def statistics_of(folder, x, y=None):
    arrays = {"x": x, "y": RANDOM.normal(size=len(x)) if y is None else y}
    heads = {"y": {"kind": "regression"}}
    builders.write_dataset(folder, arrays, heads, n_validation=1, missing=["x", "y"])
    return inspect_dataset(open_dataset(folder)).statistics


def test_no_figure_of_a_column_is_the_value_of_a_row(tmp_path):
    x = RANDOM.lognormal(size=(501, 1))

    found = statistics_of(tmp_path, x).inputs["x"]

    figures = [*found.low, *found.high, *found.center, *found.knots[0].values]
    assert not np.isin(figures, x).any()
    assert found.high == pytest.approx([np.sort(x[:500, 0])[-5:].mean()])


def test_values_that_many_rows_share_stay_and_those_of_a_few_leave_no_trace(tmp_path):
    x = np.column_stack([np.arange(101) % 2, np.zeros(101), np.full(101, np.nan)])
    x[7, 1], x[:3, 2] = 1234.5, [71, 72, 73]

    found = statistics_of(tmp_path, x).inputs["x"]

    assert (found.low, found.high) == ([0, 0, 0], [1, 0, 0])
    assert (found.center[1:], found.spread[1:]) == ([0, 0], [512, 0])


def test_the_range_of_a_signal_is_not_that_of_its_loudest_row(tmp_path):
    x = np.sin(RANDOM.uniform(0, 7, (101, 1, 1)) + np.arange(80)[:, None] / 3)
    x[3] *= 100

    found = statistics_of(tmp_path, x).inputs["x"]

    assert found.high == pytest.approx([(100 + 4) / 5], rel=0.01)


def test_an_output_that_few_rows_have_takes_its_statistics_from_the_others(tmp_path):
    y = np.column_stack([RANDOM.normal(size=101), np.full(101, np.nan)])
    y[:2, 1] = [500, 700]

    found = statistics_of(tmp_path, RANDOM.normal(size=101), y).heads["y"]

    assert found.mean == pytest.approx([y[:100, 0].mean()] * 2)
    assert found.spread == pytest.approx([y[:100, 0].std()] * 2)
