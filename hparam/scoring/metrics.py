"""Scores predictions in the user's units. Trials, exports and baselines are all scored here."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.schema.statistics import HeadStatistics, Statistics
from hparam.scoring.decisions import (
    TUNED_METRICS,
    decisions,
    threshold_for,
)
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.head_scorer import HeadScore, HeadScorer
from hparam.scoring.tallies import Floats, ratio

if TYPE_CHECKING:
    from hparam.scoring.objective import Objective

HIGHER_IS_BETTER = TUNED_METRICS | {"precision", "recall", "accuracy"}
HIGHER_IS_BETTER |= {"r2", "auc", "average_precision"}
OWN_METRIC = "metric"
"""The name under which the user's own metric is reported."""


Scores = dict[str, HeadScore]


class Scorer:
    """Accumulates the scores of one split, from blocks of any size.

    The `objective` supplies the user's metric, and the thresholds or the metric to choose them by.
    """

    def __init__(
        self, schema: Schema, statistics: Statistics, objective: "Objective | None" = None
    ) -> None:
        self._schema, self._objective = schema, objective
        keeps = objective.metric[0] if objective and objective.is_own and objective.metric else None
        self.heads = {
            name: HeadScorer(head, statistics.heads[name], schema.horizon, keeps=name == keeps)
            for name, head in schema.heads.items()
        }

    def add(self, rows: Rows, predictions: Rows) -> None:
        """Add one block. `rows` is keyed by array, and `predictions` by head."""
        for name, head in self._schema.heads.items():
            elements = select_elements(self._schema, head, rows)
            self.add_elements(name, elements, elements.pick(predictions[name]))

    def add_elements(self, head: str, elements: Elements, predicted: Floats) -> None:
        # A diverged model predicts inf or NaN, and gets such a score without a warning.
        with np.errstate(over="ignore", invalid="ignore"):
            self.heads[head].add(elements, predicted)

    def merge(self, heads: Mapping[str, HeadScorer]) -> None:
        """Add what another scorer's `heads` have accumulated for the same split."""
        for name, scorer in self.heads.items():
            scorer.merge(heads[name])

    def scores(self) -> Scores:
        return {name: self._score(name, scorer) for name, scorer in self.heads.items()}

    def _score(self, name: str, scorer: HeadScorer) -> HeadScore:
        objective = self._objective
        given = objective.thresholds if objective else {}
        threshold = (given or {}).get(name)
        if not (objective and objective.metric and objective.metric[0] == name):
            return scorer.score(threshold)

        may_choose = given is None and self._schema.heads[name].has_threshold
        if may_choose and objective.metric[1] in TUNED_METRICS:
            threshold = scorer.cuts().best_threshold(objective.metric[1])
        if not objective.is_own:
            return scorer.score(threshold)

        targets, predicted, weights = scorer.kept()
        sign = 1 if objective.maximize else -1
        if may_choose and objective.function and len(targets):
            threshold = threshold_for(
                lambda x: sign * objective.own(targets, x, weights), predicted
            )
        judged = predicted if threshold is None else decisions(predicted, threshold)
        score = scorer.score(threshold)
        own = objective.own(targets, judged, weights)
        return replace(score, metrics={**score.metrics, OWN_METRIC: own})


def score_constant(
    schema: Schema,
    statistics: Statistics,
    blocks: Iterable[Rows],
    objective: "Objective | None" = None,
) -> Scores:
    """Score the baseline: the best prediction that ignores the inputs, among the legal classes."""
    scorer = Scorer(schema, statistics, objective)
    for rows in blocks:
        for name, head in schema.heads.items():
            elements = select_elements(schema, head, rows)
            scorer.add_elements(name, elements, _predict_constant(elements, statistics.heads[name]))
    return scorer.scores()


def score_last_value(
    schema: Schema,
    statistics: Statistics,
    blocks: Iterable[Rows],
    objective: "Objective | None" = None,
) -> Scores:
    """Score the baseline of a forecast, which repeats the last value that is not missing."""
    scorer = Scorer(schema, statistics, objective)
    for rows in blocks:
        predictions = {}
        for name, head in schema.heads.items():
            predicted = statistics.heads[name].constant_prediction(head)
            if name in schema.forecasts:
                last = _last_values(rows[schema.forecasts[name]]).reshape(-1, 1, *head.shape[1:])
                predicted = np.where(np.isnan(last), predicted, last)
            predictions[name] = np.broadcast_to(predicted, (n_rows_in(rows), *head.output_shape))
        scorer.add(rows, predictions)
    return scorer.scores()


def _last_values(windows: NDArray[Any]) -> NDArray[Any]:
    backwards = windows[:, ::-1]
    return np.take_along_axis(backwards, np.isnan(backwards).argmin(axis=1, keepdims=True), axis=1)


def _predict_constant(elements: Elements, statistics: HeadStatistics) -> Floats:
    constant = statistics.constant_prediction(elements.head)
    predicted = elements.pick(np.broadcast_to(constant, (elements.n_rows, *constant.shape)))
    if elements.legal is None:
        return predicted

    # Adding 1e-12 covers rows whose only legal classes never occur in training.
    legal = (predicted + 1e-12) * elements.legal
    return ratio(legal, legal.sum(axis=-1, keepdims=True))
