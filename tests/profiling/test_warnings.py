import numpy as np
import pytest

from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from tests import builders

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(800, 3))
Y = X[:, 0] + RANDOM.normal(size=800)
REGRESSION, BINARY = {"kind": "regression"}, {"kind": "binary"}
DISTRIBUTION = {"kind": "distribution"}


def warnings(folder, x, y, head):
    builders.write_dataset(folder, {"x": x, "y": y}, {"y": head})
    return inspect_dataset(open_dataset(folder)).warnings


@pytest.mark.parametrize(("y", "head"), [(Y, REGRESSION), (Y > 0, BINARY), (Y > 3, BINARY)])
def test_sound_data_gets_no_warning(tmp_path, y, head):
    assert warnings(tmp_path, X, y, head) == []


@pytest.mark.parametrize(
    ("x", "y", "head", "message"),
    [
        (np.r_[X[:700], X[:100]], np.r_[Y[:700], Y[:100]], REGRESSION, "50% of the validation"),
        (np.c_[X, np.exp(Y)], Y, REGRESSION, "almost exactly from x[:, 3] alone"),
        (np.c_[X, Y], Y > 0, BINARY, "almost exactly from x[:, 3] alone"),
        (np.c_[X, 5 * (Y > 0)], Y > 0, BINARY, "almost exactly from x[:, 3] alone"),
        (X, 2 * (Y > 0), {"kind": "classes", "classes": ["a", "b", "c"]}, "cannot be learnt: b."),
    ],
)
def test_what_ruins_a_search_is_named(tmp_path, x, y, head, message):
    (warning,) = warnings(tmp_path, x, y, head)
    assert message in warning


NOISE = RANDOM.normal(size=(800, 4, 6))
ONE_HOT = np.eye(2)[(Y > 0).astype(int)]


@pytest.mark.parametrize(
    ("x", "y", "head", "message"),
    [
        (np.c_[X, NOISE[:, 2, 5]], NOISE, REGRESSION, "almost exactly from x[:, 3] alone"),
        (np.c_[X, NOISE[:, 2, 5]], NOISE > 0, BINARY, "almost exactly from x[:, 3] alone"),
        (np.c_[X, Y], ONE_HOT, DISTRIBUTION, "almost exactly from x[:, 3] alone"),
    ],
)
def test_leaks_are_found_in_targets_of_any_shape(tmp_path, x, y, head, message):
    assert any(message in warning for warning in warnings(tmp_path, x, y, head))


@pytest.mark.parametrize(
    ("y", "head"),
    [
        (NOISE, REGRESSION),
        (NOISE > 2.5, BINARY),
        (np.c_[Y, np.full(800, 1e9)], REGRESSION),
        (ONE_HOT, DISTRIBUTION),
    ],
)
def test_sound_targets_of_any_shape_get_no_warning(tmp_path, y, head):
    assert warnings(tmp_path, X, y, head) == []


@pytest.mark.parametrize(("n_held_out", "amount"), [(0, "none"), (2, "only 2")])
@pytest.mark.parametrize("kind", ["binary", "classes", "distribution"])
def test_a_class_that_a_held_out_split_can_hardly_score_is_named(
    tmp_path, kind, n_held_out, amount
):
    y = np.isin(np.arange(800), [5, 150, 310, 480, 620, 790][: 4 + n_held_out]).astype(int)
    y = np.eye(2)[y] if kind == "distribution" else y

    (warning,) = warnings(tmp_path, X, y, {"kind": kind, "classes": ["well", "ill"]})
    assert warning.startswith("The validation split has few or no examples")
    assert f"'y': ill ({amount})." in warning
