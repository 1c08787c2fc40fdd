import math
from types import SimpleNamespace

import pytest

from hparam import HparamError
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


def scores(**losses):
    """Return each head's score. The targets of `shut` never vary."""
    return {
        name: SimpleNamespace(
            loss=loss,
            metrics={"rmse": 20 * math.sqrt(loss), "r2": math.nan if name == "shut" else 1 - loss},
        )
        for name, loss in losses.items()
    }


def test_hitting_a_constant_target_exactly_does_not_outweigh_learning_another():
    objective = Objective.choose(dict.fromkeys(["open", "shut"], HEADS["y"]), None)

    untrained = objective.value(scores(open=1.0, shut=0.0))
    trained = objective.value(scores(open=0.25, shut=1e-4))

    assert trained - untrained == pytest.approx(math.log(0.5))


def test_a_head_weighs_no_more_than_its_floor_allows():
    objective = Objective.choose(dict.fromkeys(["hard", "easy"], HEADS["y"]), None)

    weights = objective.loss_weights(scores(hard=0.3, easy=1e-9), floors={"easy": 0.1})

    assert weights == pytest.approx([0.25, 0.75])


WEIGHTED = {
    "a": Head(kind="regression", array="a", shape=(), scale=13, weight=2),
    "b": Head(kind="binary", array="b", shape=(), classes=["0", "1"]),
}


def weighted_scores(mse, log_loss):
    return {
        "a": SimpleNamespace(loss=mse, metrics={"rmse": mse**0.5}),
        "b": SimpleNamespace(loss=log_loss, metrics={"log_loss": log_loss, "auc": 0.7}),
    }


def test_several_heads_add_their_log_errors():
    expected = 2 * math.log(3 / 13) + math.log(0.5)
    assert Objective.choose(WEIGHTED, None).value(weighted_scores(9, 0.5)) == pytest.approx(
        expected
    )


def test_loss_weights_follow_the_gradient_of_the_objective():
    objective = Objective.choose(WEIGHTED, None)
    here = objective.value(weighted_scores(9, 0.5))
    by_a = objective.value(weighted_scores(9 + 1e-6, 0.5)) - here
    by_b = objective.value(weighted_scores(9, 0.5 + 1e-6)) - here

    weight_a, weight_b = objective.loss_weights(weighted_scores(9, 0.5))
    assert weight_a / weight_b == pytest.approx(by_a / by_b, rel=1e-4)


def test_any_metric_can_be_the_objective():
    objective = Objective.choose(WEIGHTED, "auc")
    assert (objective.name, objective.maximize) == ("b.auc", True)
    assert objective.value(weighted_scores(9, 0.5)) == 0.7

    with pytest.raises(HparamError, match=r"Did you mean 'b\.auc'"):
        Objective.choose(WEIGHTED, "b.acu")
