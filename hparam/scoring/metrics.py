"""Scores predictions in the user's units. Trials, exports and baselines are all scored here."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.schema.schema import Head, Rows, Schema, n_rows_in
from hparam.schema.statistics import HeadStatistics, Statistics
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.tallies import ColumnMoments, Floats, LossTally, RankingTally, ratio

HIGHER_IS_BETTER = frozenset({"r2", "accuracy", "auc", "average_precision"})


@dataclass(frozen=True, kw_only=True, slots=True)
class HeadScore:
    loss: float
    """What training minimises: standardised squared error, cross-entropy or KL."""
    loss_error: float
    metrics: dict[str, float]
    """NaN where a metric is undefined."""
    standard_errors: dict[str, float] = field(default_factory=dict)
    """Of each metric, as an estimate from independent rows."""
    n_rows: int = 0
    """The rows that were given, whether or not they counted."""
    errors_by_step: list[float] = field(default_factory=list)
    """For a forecast, the head's error at each step ahead."""


Scores = dict[str, HeadScore]


class Scorer:
    """Accumulates the scores of one split, from blocks of any size."""

    def __init__(self, schema: Schema, statistics: Statistics) -> None:
        self._schema = schema
        self._heads = {
            name: _HeadScorer(head, statistics.heads[name], schema.horizon)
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
            self._heads[head].add(elements, predicted)

    def merge(self, other: "Scorer") -> None:
        """Add what another scorer has accumulated for the same split."""
        for name, scorer in self._heads.items():
            scorer.merge(other._heads[name])

    def scores(self) -> Scores:
        return {name: scorer.score() for name, scorer in self._heads.items()}


def score_constant(schema: Schema, statistics: Statistics, blocks: Iterable[Rows]) -> Scores:
    """Score the baseline: the best prediction that ignores the inputs, among the legal classes."""
    scorer = Scorer(schema, statistics)
    for rows in blocks:
        for name, head in schema.heads.items():
            elements = select_elements(schema, head, rows)
            scorer.add_elements(name, elements, _predict_constant(elements, statistics.heads[name]))
    return scorer.scores()


def score_last_value(schema: Schema, statistics: Statistics, blocks: Iterable[Rows]) -> Scores:
    """Score the baseline of a forecast, which repeats the last value that is not missing."""
    scorer = Scorer(schema, statistics)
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


class _HeadScorer:
    def __init__(self, head: Head, statistics: HeadStatistics, horizon: int) -> None:
        self._head, self._horizon = head, horizon
        self._spread = np.array(statistics.spread)
        self._terms: dict[str, LossTally] = defaultdict(LossTally)
        self._targets = ColumnMoments(head.n_elements)
        self._ranking = RankingTally()
        self._by_element = np.zeros((2, head.n_elements))
        """Each element's weighted sum of losses, and its total weight."""
        self._n_rows = 0

    def add(self, elements: Elements, predicted: Floats) -> None:
        head = self._head
        targets, weights = elements.targets, elements.weights
        rows, columns = elements.rows, elements.columns
        terms = head.rules.metric_terms(head, targets, predicted, self._spread[columns])

        if "r2" in self._head.metric_names:
            self._targets.add(columns, targets, weights)
        if "auc" in self._head.metric_names:
            self._ranking.add(head.rules.class_probabilities(predicted)[:, 1], targets, weights)

        if self._horizon or head.n_outputs > 1:
            sums = (weights * terms["loss"], weights)
            self._by_element += [np.bincount(columns, x, head.n_elements) for x in sums]

        self._n_rows += elements.n_rows
        row_weights = np.bincount(rows, weights, elements.n_rows).astype(np.float64)
        for name, values in terms.items():
            row_sums = np.bincount(rows, weights * values, elements.n_rows).astype(np.float64)
            self._terms[name].add(row_sums, row_weights)

    def merge(self, other: "_HeadScorer") -> None:
        self._n_rows += other._n_rows
        self._targets.merge(other._targets)
        self._ranking.merge(other._ranking)
        self._by_element += other._by_element
        for name, tally in other._terms.items():
            self._terms[name].merge(tally)

    def score(self) -> HeadScore:
        found = {name: (x.mean, x.standard_error) for name, x in self._terms.items()}
        if "mse" in found:
            found["rmse"] = _root(*found["mse"])
            found[f"{self._head.transform}_rmse"] = _root(*found["transformed_mse"])
            squares, weight = float(self._targets.squares.sum()), float(self._targets.weight.sum())
            mse, error = (x * weight / (squares or math.nan) for x in found["mse"])
            found["r2"] = 1 - mse, error
        if self._head.n_outputs > 1:
            found |= self._by_output(*found["loss"])
        if "auc" in self._head.metric_names:
            found |= self._ranking.metrics(self._terms["loss"].n_rows)

        return HeadScore(
            loss=self._terms["loss"].mean,
            loss_error=self._terms["loss"].standard_error,
            metrics={name: found[name][0] for name in self._head.metric_names},
            standard_errors={name: found[name][1] for name in self._head.metric_names},
            n_rows=self._n_rows,
            errors_by_step=[self._error_in(x) for x in self._steps()],
        )

    def _by_output(self, loss: float, loss_error: float) -> dict[str, tuple[float, float]]:
        """Return `nrmse`, with the relative standard error of the loss's root, and each RMSE."""
        errors, _ = self._errors_and_spreads(slice(None))
        nrmse = self._error_in(slice(None))
        each = {f"rmse[{i}]": (float(error), math.nan) for i, error in enumerate(errors)}
        return each | {"nrmse": (nrmse, nrmse * loss_error / (2 * loss) if loss else 0.0)}

    def _steps(self) -> list[slice]:
        """Return the elements of each step ahead."""
        size = self._head.n_elements // (self._horizon or 1)
        return [slice(step * size, (step + 1) * size) for step in range(self._horizon)]

    def _error_in(self, elements: slice) -> float:
        """Return the head's first metric on some elements, or NaN if none of them counted."""
        losses, weights = self._by_element[:, elements]
        if not weights.any():
            return math.nan
        if self._head.rules.has_classes:
            return float(losses.sum() / weights.sum())
        errors, spreads = self._errors_and_spreads(elements)
        is_scored = weights.reshape(-1, len(errors)).any(axis=0)
        return float((errors / spreads)[is_scored].mean() if len(errors) > 1 else errors[0])

    def _errors_and_spreads(self, elements: slice) -> tuple[Floats, Floats]:
        """Return each output's RMSE on some elements, and its standard deviation in training."""
        shape = (-1, self._head.n_outputs)
        losses, weights = (x[elements].reshape(shape) for x in self._by_element)
        variances = self._spread[elements].reshape(shape) ** 2
        with np.errstate(all="ignore"):
            errors = np.sqrt((losses * variances).sum(axis=0) / weights.sum(axis=0))
        return errors, np.sqrt(variances.mean(axis=0))


def _root(mean: float, standard_error: float) -> tuple[float, float]:
    """Return the square root of a mean, with its standard error."""
    root = math.sqrt(mean)
    return root, standard_error / (2 * root) if root else 0.0
