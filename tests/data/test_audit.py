import numpy as np
import pytest

from hparam.data.dataset import open_dataset
from hparam.data.survey import survey
from tests import builders

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(800, 3))
Y = X[:, 0] + RANDOM.normal(size=800)
REGRESSION, BINARY = {"kind": "regression"}, {"kind": "binary"}


def warnings(folder, x, y, head):
    builders.write_dataset(folder, {"x": x, "y": y}, {"y": head})
    return survey(open_dataset(folder)).warnings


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
        (X, Y + np.linspace(0, 5, 800), REGRESSION, "changes along the rows"),
    ],
)
def test_what_ruins_a_search_is_named(tmp_path, x, y, head, message):
    (warning,) = warnings(tmp_path, x, y, head)
    assert message in warning
