"""Streaming summaries of one input or one target, in memory that does not grow with the rows."""

import itertools
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.core.elements import Elements
from hparam.core.schema import Head
from hparam.core.statistics import Bin, HeadStatistics, InputStatistics
from hparam.core.tallies import ColumnMoments, Floats, ratio

_SAMPLE_VALUES = 2**22
_SAMPLE_ROWS = (256, 100_000)

_BINS_PER_INPUT = 512
_BINS_PER_COLUMN = (4, 32)
_ROWS_PER_BIN = 100


class InputSummary:
    """Exact extremes, and quantiles from a random sample of the rows."""

    def __init__(self, n_rows: int, n_columns: int) -> None:
        self.low = np.full(n_columns, np.nan)
        self.high = np.full(n_columns, np.nan)
        self.n_missing = np.zeros(n_columns, dtype=np.int64)
        self._sample: list[NDArray[Any]] = []
        self._sampled_share = np.clip(_SAMPLE_VALUES // n_columns, *_SAMPLE_ROWS) / n_rows
        self._random = np.random.default_rng(0)

    def add(self, values: NDArray[Any]) -> None:
        flat = values.reshape(len(values), -1)
        self.low = np.fmin(self.low, np.fmin.reduce(flat))
        self.high = np.fmax(self.high, np.fmax.reduce(flat))
        self.n_missing += np.isnan(flat).sum(axis=0)
        self._sample.append(flat[self._random.random(len(flat)) < self._sampled_share])

    def statistics(self) -> InputStatistics:
        """Centre on the median and scale by the interquartile range, which outliers cannot move."""
        sample = np.concatenate(self._sample).astype(np.float64)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All-NaN columns.
            quantiles = np.nanquantile(sample, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
        least, lower, median, upper, most = quantiles

        # Where the middle half of the values are equal, or nearly, the tails set the scale.
        spread = np.where(
            upper > lower, np.maximum(upper - lower, (most - least) / 8), (self.high - self.low) / 2
        )
        center = np.where(np.isnan(median), self.low, median)
        return InputStatistics(
            center=np.nan_to_num(center).tolist(),
            spread=np.nan_to_num(spread).tolist(),
            bins=_quantile_bins(sample),
        )


def _quantile_bins(sample: Floats) -> list[Bin]:
    """Share out a budget of bins among the continuous columns, unless each would get too few."""
    fewest, most = _BINS_PER_COLUMN
    ordered = np.sort(sample.astype(np.float32), axis=0)
    continuous = np.flatnonzero((np.diff(ordered, axis=0) > 0).sum(axis=0) >= fewest)
    n_bins = min(most, _BINS_PER_INPUT // max(len(continuous), 1), len(sample) // _ROWS_PER_BIN)
    if n_bins < fewest:
        return []

    bins = []
    for column in continuous.tolist():
        edges = np.nanquantile(ordered[:, column], np.linspace(0, 1, n_bins + 1), method="nearest")
        pairs = itertools.pairwise(np.unique(edges).tolist())
        bins += [Bin(column=column, low=low, high=high) for low, high in pairs]
    return bins


class TargetSummary:
    """Weighted means per output, over the elements that count."""

    def __init__(self, head: Head) -> None:
        self.low, self.high = np.inf, -np.inf
        self.n_counted = 0
        self._head = head
        self._n_rows = 0
        self._moments = ColumnMoments(head.n_elements)
        self._class_weights = np.zeros((head.n_elements, head.n_classes))

    def add(self, elements: Elements) -> None:
        head, targets, weights = self._head, elements.targets, elements.weights
        self._n_rows += elements.n_rows
        self.n_counted += len(targets)
        self.low = targets.min(initial=self.low)
        self.high = targets.max(initial=self.high)

        if head.kind == "distribution":
            np.add.at(self._class_weights, elements.columns, weights[:, None] * targets)
        elif head.kind == "classes":
            np.add.at(self._class_weights, (elements.columns, targets.astype(np.intp)), weights)
        else:
            self._moments.add(elements.columns, head.transformed(targets), weights)

    def statistics(self) -> HeadStatistics:
        spread = np.ones(self._head.n_elements)
        if self._head.has_class_axis:
            weight = self._class_weights.sum(axis=-1)
            mean = ratio(self._class_weights, weight[:, None])
        else:
            weight, mean = self._moments.weight, self._moments.mean.copy()
        if self._head.kind == "regression":
            spread = self._spread()

        mean[weight == 0] = np.average(mean, axis=0, weights=weight)  # Always masked in training.
        return HeadStatistics(
            mean=mean.ravel().tolist(),
            spread=spread.tolist(),
            weight_per_row=float(weight.sum() / self._n_rows),
        )

    def _spread(self) -> Floats:
        """A column that never varies borrows the smallest spread among the others."""
        deviation = self._moments.deviation
        varies = deviation > 1e-12 * np.abs(self._moments.mean)
        return np.where(varies, deviation, deviation[varies].min() if varies.any() else 1.0)
