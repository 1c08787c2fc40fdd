"""A metric is one entry in the registry."""

import numpy as np
import pytest

from hparam.schema.schema import Array, Head, Schema
from hparam.schema.statistics import HeadStatistics, Statistics
from hparam.scoring.metrics import METRICS, Metric, metrics_of
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer

NUMBER = Head(kind="regression", array="y", shape=())
FLAG = Head(kind="binary", array="y", shape=(), classes=["no", "yes"])
SPREAD = Head(kind="distribution", array="y", shape=(), classes=["a", "b"])
OUTPUTS = Head(kind="regression", array="y", shape=(64,), n_outputs=64)
HEADS = [NUMBER, FLAG, SPREAD, OUTPUTS]
HEADS += [NUMBER.model_copy(update={"transform": x}) for x in ("log", "asinh")]


def scores(objective, targets, predicted):
    head = objective.heads["y"]
    arrays = {"y": Array(file_name="y", dtype="<f8", shape=targets.shape[1:])}
    means, spreads = np.full(head.output_shape, 0.5).ravel().tolist(), [1.0] * head.n_elements
    statistics = HeadStatistics(mean=means, spread=spreads, weight_per_row=1)
    scorer = Scorer(
        Schema(arrays=arrays, inputs=[], heads=objective.heads),
        Statistics(inputs={}, heads={"y": statistics}),
        objective,
    )
    scorer.add({"y": targets}, {"y": predicted})
    return scorer.scores()


def test_a_new_mean_is_reported_and_optimised(monkeypatch):
    near = Metric(
        "percent_near",
        lambda head: head.kind == "regression",
        maximize=True,
        perfect=100,
        terms=lambda _, targets, predicted: 100.0 * (np.abs(predicted - targets) < 1),
    )
    monkeypatch.setitem(METRICS, near.name, near)
    objective = Objective.choose({"y": NUMBER}, "percent_near")

    found = scores(objective, np.arange(4.0), np.array([0, 1.5, 2, 9]))

    assert list(found["y"].metrics) == ["rmse", "mae", "r2", "percent_near"]
    assert (objective.value(found), objective.standard_error(found)) == (75, 25)
    assert objective.improves(78, 75, min_gain=0.1)
    assert not objective.improves(77, 75, min_gain=0.1)
    assert near not in metrics_of(FLAG)


def test_a_new_metric_of_predicted_classes_chooses_its_threshold(monkeypatch):
    def costs(confusion):
        """A positive that is missed costs five false alarms."""
        return (confusion.actual - confusion.hits) @ [1, 5] / confusion.actual.sum(axis=-1)

    cost = Metric(
        "cost",
        lambda head: head.has_threshold,
        maximize=False,
        perfect=0,
        of_confusion=costs,
        chooses_threshold=True,
    )
    monkeypatch.setitem(METRICS, cost.name, cost)
    objective = Objective.choose({"y": FLAG}, "cost")
    rows = np.array([0.0, 1, 0, 0, 1]), np.array([0.1, 0.2, 0.3, 0.4, 0.9])

    chosen = scores(objective, *rows)

    assert (objective.value(chosen), chosen["y"].threshold) == pytest.approx((0.4, 0.15))
    assert objective.value(scores(objective.at({}), *rows)) == 1


def test_every_metric_has_its_perfect_value_and_its_direction():
    seen = set()
    for head in HEADS:
        targets = np.random.default_rng(0).uniform(0.1, 1, (40, *head.shape))
        if head.classes:
            targets = np.eye(2)[np.arange(40) % 2] if head is SPREAD else targets.round()
        objective = Objective.choose({"y": head}, None)
        perfect, shuffled = (
            scores(objective, targets, x)["y"].metrics for x in (targets, targets[::-1])
        )

        for metric in metrics_of(head):
            assert perfect[metric.name] == pytest.approx(metric.perfect), metric.name
            assert (shuffled[metric.name] < metric.perfect) == metric.maximize, metric.name
        seen |= perfect.keys()
    assert seen == METRICS.keys()
