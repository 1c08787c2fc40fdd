import pytest

from hparam.schema.schema import Head
from hparam.scoring.objective import Objective

HEADS = {
    "y": Head(kind="regression", array="y", shape=()),
    "flag": Head(kind="binary", array="flag", shape=(), classes=["no", "yes"]),
}


@pytest.mark.parametrize("metric", ["r2", "accuracy", "auc", "average_precision"])
@pytest.mark.parametrize(
    ("best", "value", "counts"),
    [
        pytest.param(0.999, 0.9991, True, id="a-tenth-of-a-small-error"),
        pytest.param(0.999, 0.999001, False, id="a-thousandth-of-it"),
        pytest.param(0.0, 0.001, False, id="a-thousandth-of-a-large-error"),
        pytest.param(1.0, 1.0, False, id="perfect"),
    ],
)
def test_a_gain_in_a_maximised_metric_is_a_share_of_the_error_left(metric, best, value, counts):
    assert Objective.choose(HEADS, metric).improves(value, best, min_gain=0.01) == counts
