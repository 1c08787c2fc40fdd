"""Scores predictions in the user's units. Trials, exports and baselines are all scored here."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hparam.schema.schema import Head, Rows, Schema
from hparam.schema.statistics import HeadStatistics, Statistics
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.tallies import ColumnMoments, Floats, LossTally, RankingTally, ratio

HIGHER_IS_BETTER = frozenset({"r2", "accuracy", "auc", "average_precision"})

# A float32 probability cannot get nearer to 1 than this, so no log is taken of less.
_LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True, kw_only=True, slots=True)
class HeadScore:
    loss: float
    """What training minimises: standardised squared error, cross-entropy or KL."""
    loss_error: float
    metrics: dict[str, float]
    """NaN where a metric is undefined."""


Scores = dict[str, HeadScore]


def metric_names(head: Head) -> list[str]:
    """Name the metrics that a head reports. The first is its error."""
    if head.kind in ("regression", "probability"):
        return [*([f"{head.transform}_rmse"] if head.transform else []), "rmse", "mae", "r2"]
    if head.kind == "distribution":
        return ["kl", "log_loss", "accuracy"]
    return ["log_loss", "accuracy", *(["auc", "average_precision"] if head.n_classes == 2 else [])]


class Scorer:
    """Takes predictions for a split in pieces of any size."""

    def __init__(self, schema: Schema, statistics: Statistics) -> None:
        self._schema = schema
        self._heads = {
            name: _HeadScorer(head, statistics.heads[name]) for name, head in schema.heads.items()
        }

    def add(self, rows: Rows, predictions: Rows) -> None:
        """`rows` is keyed by array, and `predictions` by head."""
        for name, head in self._schema.heads.items():
            elements = select_elements(self._schema, head, rows)
            self.add_elements(name, elements, elements.pick(predictions[name]))

    def add_elements(self, head: str, elements: Elements, predicted: Floats) -> None:
        # A diverged model predicts inf or NaN, and should simply score that.
        with np.errstate(over="ignore", invalid="ignore"):
            self._heads[head].add(elements, predicted)

    def merge(self, other: "Scorer") -> None:
        """Take in what another has been given of the same split."""
        for name, scorer in self._heads.items():
            scorer.merge(other._heads[name])

    def scores(self) -> Scores:
        return {name: scorer.score() for name, scorer in self._heads.items()}


def score_constant(schema: Schema, statistics: Statistics, blocks: Iterable[Rows]) -> Scores:
    """Score the baseline: the best prediction that ignores the inputs, given what is legal."""
    scorer = Scorer(schema, statistics)
    for rows in blocks:
        predictions = {
            name: _constant_predictions(head, statistics.heads[name], rows)
            for name, head in schema.heads.items()
        }
        scorer.add(rows, predictions)
    return scorer.scores()


def _constant_predictions(head: Head, statistics: HeadStatistics, rows: Rows) -> Floats:
    constant = head.untransformed(np.reshape(statistics.mean, head.output_shape))
    repeated = np.broadcast_to(constant, (len(rows[head.array]), *constant.shape))
    if not (head.mask and head.mask.on_classes):
        return repeated

    # The small addend covers rows whose only legal classes never occur in training.
    legal: Floats = (repeated + 1e-12) * (head.mask.select(rows) != 0)
    return ratio(legal, legal.sum(axis=-1, keepdims=True))


class _HeadScorer:
    def __init__(self, head: Head, statistics: HeadStatistics) -> None:
        self._head = head
        self._spread = np.array(statistics.spread)
        self._loss = LossTally()
        self._sums: dict[str, float] = defaultdict(float)
        self._targets = ColumnMoments(head.n_elements)
        self._ranking = RankingTally()

    def add(self, elements: Elements, predicted: Floats) -> None:
        if self._head.kind == "distribution":
            terms = _distribution_terms(elements.targets, predicted)
        elif self._head.classes:
            terms = self._label_terms(elements, predicted)
        else:
            terms = self._number_terms(elements, predicted)

        weights, rows = elements.weights, elements.rows
        self._loss.add(
            np.bincount(rows, weights * terms["loss"], elements.n_rows).astype(np.float64),
            np.bincount(rows, weights, elements.n_rows).astype(np.float64),
        )
        self._sums["weight"] += float(weights.sum())
        for name, values in terms.items():
            self._sums[name] += float(np.einsum("m,m->", weights, values))

    def merge(self, other: "_HeadScorer") -> None:
        self._loss.merge(other._loss)
        self._targets.merge(other._targets)
        self._ranking.merge(other._ranking)
        for name, total in other._sums.items():
            self._sums[name] += total

    def _number_terms(self, elements: Elements, predicted: Floats) -> dict[str, Floats]:
        head, targets, columns = self._head, elements.targets, elements.columns
        self._targets.add(columns, targets, elements.weights)

        miss = head.transformed(predicted) - head.transformed(targets)
        return {
            "loss": (miss / self._spread[columns]) ** 2,
            "transformed_mse": miss**2,
            "mse": (predicted - targets) ** 2,
            "mae": np.abs(predicted - targets),
        }

    def _label_terms(self, elements: Elements, predicted: Floats) -> dict[str, Floats]:
        if self._head.kind == "binary":
            predicted = np.stack([1 - predicted, predicted], axis=-1)
        if self._head.n_classes == 2:
            self._ranking.add(predicted[:, 1], elements.targets, elements.weights)

        labels = elements.targets.astype(np.intp)
        loss = -_log(predicted[np.arange(len(labels)), labels])
        is_right = predicted.argmax(axis=-1) == labels
        return {"loss": loss, "log_loss": loss, "accuracy": is_right.astype(np.float64)}

    def score(self) -> HeadScore:
        weight = self._sums["weight"] or math.nan
        found = {name: total / weight for name, total in self._sums.items()}
        if "mse" in found:
            found["rmse"] = math.sqrt(found["mse"])
            found[f"{self._head.transform}_rmse"] = math.sqrt(found["transformed_mse"])
            found["r2"] = 1 - self._sums["mse"] / (float(self._targets.squares.sum()) or math.nan)
        if "auc" in metric_names(self._head):
            found |= self._ranking.metrics()

        return HeadScore(
            loss=self._loss.mean,
            loss_error=self._loss.standard_error,
            metrics={name: found[name] for name in metric_names(self._head)},
        )


def _distribution_terms(targets: Floats, predicted: Floats) -> dict[str, Floats]:
    targets = targets / np.einsum("mk->m", targets)[:, None]
    log_loss = -np.einsum("mk,mk->m", targets, _log(predicted))
    kl = log_loss + np.einsum("mk,mk->m", targets, _log(targets))
    is_right = predicted.argmax(axis=-1) == targets.argmax(axis=-1)
    return {"loss": kl, "kl": kl, "log_loss": log_loss, "accuracy": is_right.astype(np.float64)}


def _log(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
