"""The running sums for one head, from which its metrics are computed."""

import math
from collections import defaultdict

import numpy as np

from hparam.schema.kinds import Floats
from hparam.schema.schema import Head
from hparam.schema.statistics import HeadStatistics
from hparam.scoring.decisions import USUAL_THRESHOLD, Confusion, Curve, OfConfusion
from hparam.scoring.elements import Elements
from hparam.scoring.tallies import UNDEFINED, ColumnMoments, Estimate, LossTally, RankingTally


class HeadTotals:
    """Processes exchange these as pickles. It `keeps` every element only for the user's metric."""

    def __init__(
        self, head: Head, statistics: HeadStatistics, horizon: int, *, keeps: bool
    ) -> None:
        self.head, self._horizon = head, horizon
        self._spread = np.array(statistics.spread)
        self._class_weights = statistics.class_weights
        self._constant = statistics.constant_prediction(head).ravel()

        self.n_rows = 0
        self.loss = LossTally()
        self.terms: dict[str, LossTally] = defaultdict(LossTally)
        """By the name of their metric."""
        self.targets = ColumnMoments(head.n_elements)
        self.unexplained = LossTally()
        """The squared errors over a constant's. R² varies with the rows as this ratio does."""
        self._ranking = RankingTally()
        self._by_class = np.zeros((3, head.n_classes))
        """The fields of a `Confusion`, for more than two classes."""
        self._by_element = np.zeros((2, head.n_elements))
        """Each element's weighted sum of losses, and its total weight."""
        self._kept: list[tuple[Floats, Floats, Floats]] | None = [] if keeps else None

    def add(self, elements: Elements, predicted: Floats, terms: dict[str, Floats]) -> None:
        head, rules = self.head, self.head.rules
        targets, weights = elements.targets, elements.weights
        rows, columns = elements.rows, elements.columns
        self.n_rows += elements.n_rows

        def by_row(values: Floats) -> Floats:
            return np.bincount(rows, values, elements.n_rows).astype(np.float64)

        row_weights = by_row(weights)
        for name, values in terms.items():
            self.terms[name].add(by_row(weights * values), row_weights, elements.units)

        loss_weights = weights
        if self._class_weights:
            loss_weights = weights * np.take(self._class_weights, rules.labels(targets))
            row_weights = by_row(loss_weights)
        losses = loss_weights * rules.numpy_loss(head, targets, predicted, self._spread[columns])
        self.loss.add(by_row(losses), row_weights, elements.units)
        if self._horizon or head.n_outputs > 1:
            sums = (losses, loss_weights)
            self._by_element += [np.bincount(columns, x, head.n_elements) for x in sums]

        if head.has_threshold:
            predicted = rules.class_probabilities(predicted)[:, 1]
            self._ranking.add(predicted, targets, weights)
        elif rules.has_labels:
            labels, predicted_labels = rules.labels(targets), predicted.argmax(axis=-1)
            hits = weights * (labels == predicted_labels)
            parts = (labels, weights), (predicted_labels, weights), (labels, hits)
            self._by_class += [np.bincount(classes, x, head.n_classes) for classes, x in parts]
        elif not rules.has_classes:
            self.targets.add(columns, targets, weights)
            squares = weights * (predicted - targets) ** 2
            of_constant = weights * (targets - self._constant[columns]) ** 2
            self.unexplained.add(by_row(squares), by_row(of_constant), elements.units)
        if self._kept is not None:
            self._kept.append((targets, predicted, weights))

    def merge(self, other: "HeadTotals") -> None:
        self.n_rows += other.n_rows
        self.loss.merge(other.loss)
        for name, tally in other.terms.items():
            self.terms[name].merge(tally)
        self.targets.merge(other.targets)
        self.unexplained.merge(other.unexplained)
        self._ranking.merge(other._ranking)
        self._by_class += other._by_class
        self._by_element += other._by_element
        if self._kept is not None:
            self._kept += other._kept or []

    def kept(self) -> list[Floats]:
        """Return all the targets, predictions and weights. Of two classes, the second's is kept."""
        return [np.concatenate(part) for part in zip(*self._kept or (), strict=True)]

    @property
    def curve(self) -> Curve:
        return Curve(self._ranking.by_falling_score())

    def of_predicted_classes(self, metric: OfConfusion, threshold: float | None) -> Estimate:
        """Compute a metric of the confusion. Only with two classes has it a standard error."""
        if not math.isfinite(self.loss.mean):
            return UNDEFINED
        if not self.head.has_threshold:
            return Estimate(float(metric(Confusion(*self._by_class))), math.nan)
        threshold = USUAL_THRESHOLD if threshold is None else threshold
        return self.curve.estimate(metric, threshold, self.loss.n_effective)

    def errors_by_step(self) -> list[float]:
        """Return a forecast's error at each step ahead."""
        size = self.head.n_elements // (self._horizon or 1)
        return [self.error_in(slice(i * size, (i + 1) * size)) for i in range(self._horizon)]

    def error_in(self, elements: slice) -> float:
        """Return the head's error on some elements, or NaN if none of them counted."""
        losses, weights = self._by_element[:, elements]
        if not weights.any():
            return math.nan
        if self.head.rules.has_classes:
            return float(losses.sum() / weights.sum())
        errors, spreads = self.by_output(elements)
        if self.head.n_outputs == 1:
            return float(errors[0])
        is_scored = weights.reshape(-1, self.head.n_outputs).any(axis=0)
        return float((errors / spreads)[is_scored].mean())

    def by_output(self, elements: slice) -> tuple[Floats, Floats]:
        """Return each output's RMSE on some elements, and its standard deviation in training."""
        shape = (-1, self.head.n_outputs)
        losses, weights = (x[elements].reshape(shape) for x in self._by_element)
        variances = self._spread[elements].reshape(shape) ** 2
        with np.errstate(all="ignore"):
            errors = np.sqrt((losses * variances).sum(axis=0) / weights.sum(axis=0))
        return errors, np.sqrt(variances.mean(axis=0))
