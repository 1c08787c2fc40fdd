"""A target's outliers are named, and a long tail is not taken for one."""

import numpy as np
import pytest

from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from tests import builders

X, NOISE = np.random.default_rng(0).normal(size=(2, 800))


def outlier_warnings(folder, y, **head):
    builders.write_dataset(folder, {"x": X, "y": y}, {"y": {"kind": "regression", **head}})
    return [x for x in inspect_dataset(open_dataset(folder)).warnings if "outliers" in x]


def with_values(y, values):
    changed = y.copy()
    for place, value in values.items():
        changed[place] = value
    return changed


@pytest.mark.parametrize(
    ("y", "named"),
    [
        (with_values(NOISE, {31: 4e9}), ": 4e+09 in row 31 of the training split ("),
        (with_values(NOISE, {700: -9999}), ": -9999 in row 700 of the validation split ("),
        (
            with_values(NOISE, {5: 800, 9: 900}),
            ": 900 in row 9 of the training split, 800 in row 5 of the training split (",
        ),
        (
            with_values(np.outer(NOISE, [1e6, 1]), {(8, 1): 500}),
            ": 500 in row 8 of the training split (",
        ),
    ],
    ids=["one", "held-out", "two", "in-a-small-output"],
)
def test_outliers_are_named_with_their_rows(tmp_path, y, named):
    (warning,) = outlier_warnings(tmp_path, y)

    assert named in warning


@pytest.mark.parametrize(
    ("y", "head"),
    [
        pytest.param(NOISE, {}, id="normal"),
        pytest.param(np.exp(NOISE), {}, id="log-normal"),
        pytest.param(np.where(NOISE > 2.5, 100.0, 0), {}, id="mostly-zero"),
        pytest.param(np.exp(15 * NOISE), {"transform": "log"}, id="transformed"),
    ],
)
def test_a_tail_is_no_outlier(tmp_path, y, head):
    assert outlier_warnings(tmp_path, y, **head) == []
