"""Scores predictions in the user's units. Trials, exports and baselines are all scored here."""

from collections.abc import Mapping

import numpy as np

from hparam.schema.kinds import Floats
from hparam.schema.schema import Rows, Schema
from hparam.schema.statistics import Statistics
from hparam.scoring.decisions import threshold_for, thresholded
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.metrics import METRICS, metrics_of
from hparam.scoring.objective import OWN_METRIC, Objective
from hparam.scoring.scores import HeadScore, Scores
from hparam.scoring.totals import HeadTotals


class Scorer:
    """Accumulates the scores of one split, from blocks of any size.

    The `objective` supplies the user's metric, and the thresholds or the metric to choose them by.
    """

    def __init__(
        self, schema: Schema, statistics: Statistics, objective: Objective | None = None
    ) -> None:
        self._schema = schema
        self._objective = objective or Objective(schema.heads, None)
        self._metrics = {name: metrics_of(head) for name, head in schema.heads.items()}
        self.heads = {
            name: HeadTotals(
                head, statistics.heads[name], schema.horizon, keeps=self._has_own_metric(name)
            )
            for name, head in schema.heads.items()
        }

    def add(self, rows: Rows, predictions: Rows) -> None:
        """Add one block. `rows` is keyed by array, and `predictions` by head."""
        for name, head in self._schema.heads.items():
            elements = select_elements(self._schema, head, rows)
            self.add_elements(name, elements, elements.pick(predictions[name]))

    def add_elements(self, name: str, elements: Elements, predicted: Floats) -> None:
        totals, metrics, targets = self.heads[name], self._metrics[name], elements.targets
        # A diverged model predicts inf or NaN, and gets such a score without a warning.
        with np.errstate(over="ignore", invalid="ignore"):
            terms = {x.name: x.terms(totals.head, targets, predicted) for x in metrics if x.terms}
            totals.add(elements, predicted, terms)

    def merge(self, heads: Mapping[str, HeadTotals]) -> None:
        """Add what another scorer's `heads` have accumulated for the same split."""
        for name, totals in self.heads.items():
            totals.merge(heads[name])

    def scores(self) -> Scores:
        return {name: self._score(name) for name in self.heads}

    def _score(self, name: str) -> HeadScore:
        totals, threshold = self.heads[name], self._threshold(name)
        estimates = {x.name: x.estimate(totals, threshold) for x in self._metrics[name]}
        values = {metric: each.value for metric, each in estimates.items()}
        if self._has_own_metric(name):
            targets, predicted, weights = totals.kept()
            if threshold is not None:
                predicted = thresholded(predicted, threshold)
            values[OWN_METRIC] = self._objective.own(targets, predicted, weights)

        return HeadScore(
            loss=totals.loss.mean,
            loss_error=totals.loss.standard_error,
            metrics=values,
            standard_errors={metric: each.standard_error for metric, each in estimates.items()},
            n_rows=totals.n_rows,
            errors_by_step=totals.errors_by_step(),
            threshold=threshold,
        )

    def _threshold(self, name: str) -> float | None:
        """Return the head's given threshold, or else the best one if the objective chooses one."""
        objective, totals = self._objective, self.heads[name]
        if objective.thresholds is not None:
            return objective.thresholds.get(name)
        if not (objective.metric and objective.metric.head == name and totals.head.has_threshold):
            return None

        sign = 1 if objective.maximize else -1
        if objective.is_own:
            targets, predicted, weights = totals.kept()
            return threshold_for(lambda x: sign * objective.own(targets, x, weights), predicted)
        metric = METRICS[objective.metric.name]
        if metric.chooses_threshold and metric.of_confusion:
            return totals.curve.best_threshold(metric.of_confusion, sign)
        return None

    def _has_own_metric(self, name: str) -> bool:
        return self._objective.metric == (name, OWN_METRIC)
