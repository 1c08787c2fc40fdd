"""Streaming summaries of one input or one target, in memory that does not grow with the rows.

Their statistics go into exports, so none is the value of one row: see `_pooled`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data.quantiles import column_quantiles
from hparam.schema.kinds import Floats
from hparam.schema.layout import Layout
from hparam.schema.schema import Head
from hparam.schema.statistics import MIN_ROWS, HeadStatistics, InputStatistics, Knots
from hparam.scoring.elements import Elements
from hparam.scoring.tallies import ColumnMoments, ratio

_SAMPLE_VALUES = 2**22
_SAMPLE_ROWS = (256, 100_000)
_NARROW_CHANNELS = 32

_MAX_EMBEDDED_COLUMNS = 256
_BINS_PER_COLUMN = (4, 255)
_ROWS_PER_BIN = 50


class InputSummary:
    """Each channel's exact minimum and maximum, and its quantiles from a random sample."""

    def __init__(self, n_rows: float, layout: Layout) -> None:
        self.low = np.full(layout.n_channels, np.nan)
        self.high = np.full(layout.n_channels, np.nan)
        self.n_missing = np.zeros(layout.n_channels, dtype=np.int64)
        self.layout = layout
        self._sample: list[NDArray[Any]] = []
        self._extremes: list[NDArray[Any]] = []
        """(rows, 2, channels): the minimum and maximum of sampled rows, if a row has several."""
        n_sampled = np.clip(_SAMPLE_VALUES // layout.n_channels, *_SAMPLE_ROWS)
        self._sampled_share = n_sampled / (n_rows * layout.n_positions)
        self._random = np.random.default_rng(0)

    def add(self, values: NDArray[Any]) -> None:
        values = np.moveaxis(values, 1, -1) if self.layout.has_channels_first else values
        flat = values.reshape(-1, self.layout.n_channels)
        if flat.shape[1] < _NARROW_CHANNELS:  # numpy reduces short rows slowly.
            flat = np.asfortranarray(flat)
        self.low = np.fmin(self.low, np.fmin.reduce(flat))
        self.high = np.fmax(self.high, np.fmax.reduce(flat))
        self.n_missing += np.isnan(flat).sum(axis=0)
        self._sample.append(flat[self._random.random(len(flat)) < self._sampled_share])

        if len(flat) > len(values):
            step = math.ceil(1 / (self._sampled_share * self.layout.n_positions))
            rows = values[::step].reshape(len(values[::step]), -1, self.layout.n_channels)
            self._extremes.append(np.stack([np.fmin.reduce(rows, 1), np.fmax.reduce(rows, 1)], 1))

    def statistics(self) -> InputStatistics:
        """Centre on the median and scale by the interquartile range, which resist outliers."""
        sample = _pooled(np.concatenate(self._sample))
        shares = [0, 0.01, 0.25, 0.5, 0.75, 0.99, 1]
        low, bottom, lower, median, upper, top, high = column_quantiles(sample, shares)
        if self._extremes:
            extremes = np.concatenate(self._extremes)
            low = np.fmin.reduce(_pooled(extremes[:, 0]))
            high = np.fmax.reduce(_pooled(extremes[:, 1]))

        # Where the middle half of the values are equal, or nearly, the tails set the scale.
        # Where too few rows differ to pool them, only the order of magnitude is told.
        with np.errstate(divide="ignore"):
            magnitude = np.exp2(np.log2(self.high - self.low).round())
        width = np.where(high > low, high - low, magnitude)
        spread = np.where(upper > lower, np.maximum(upper - lower, (top - bottom) / 8), width / 2)
        return InputStatistics(
            layout=self.layout,
            center=np.nan_to_num(median).tolist(),
            spread=np.where(np.isnan(median), 0.0, spread).tolist(),
            low=np.nan_to_num(low).tolist(),
            high=np.nan_to_num(high).tolist(),
            knots=[] if self.layout.grid else _knots(sample),
        )


def _pooled(sample: NDArray[Any]) -> Floats:
    """Return each column's values in any order, with every value shared by `MIN_ROWS` rows.

    Rarer values are replaced by the means of groups of neighbours, or by NaN if they are too few.
    """
    pooled = np.sort(sample.T.astype(np.float64), axis=1)
    for column in pooled:
        present = column[: np.count_nonzero(~np.isnan(column))]
        _, counts = np.unique(present, return_counts=True)
        rare = np.flatnonzero(np.repeat(counts < MIN_ROWS, counts))
        if n_groups := len(rare) // MIN_ROWS:
            groups = np.arange(len(rare)) * n_groups // len(rare)
            column[rare] = (np.bincount(groups, column[rare]) / np.bincount(groups))[groups]
        else:
            column[rare] = np.nan
    return pooled.T


def _knots(sample: Floats) -> list[Knots]:
    """Return each continuous column's bin edges, or none with too many columns or too few rows."""
    min_bins, max_bins = _BINS_PER_COLUMN
    ordered = np.sort(sample, axis=0)
    continuous = np.flatnonzero((np.diff(ordered, axis=0) > 0).sum(axis=0) >= min_bins)
    n_bins = min(max_bins, len(sample) // _ROWS_PER_BIN)
    if n_bins < min_bins or len(continuous) > _MAX_EMBEDDED_COLUMNS:
        return []
    return [Knots(column=i, values=_quantiles(ordered[:, i], n_bins)) for i in continuous.tolist()]


def _quantiles(column: Floats, n_bins: int) -> list[float]:
    """Return bin edges. A very common value gets one bin, so that other values get the rest."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    for _ in range(4):
        counts = np.minimum(counts, counts.sum() / n_bins)
    ranks = counts.cumsum() - counts / 2
    picks = np.interp(np.linspace(ranks[0], ranks[-1], n_bins + 1), ranks, np.arange(len(ranks)))
    return [float(value) for value in values[np.unique(picks.round().astype(np.intp))]]


class TargetSummary:
    """Weighted means per output, over the elements that count."""

    def __init__(self, head: Head) -> None:
        self.low, self.high = np.inf, -np.inf
        self.class_counts = np.zeros(head.n_classes)
        """The number of examples, without weights. A distribution is shared among its classes."""
        self._head = head
        self._n_rows = 0
        self._n_by_element = np.zeros(head.n_elements, np.int64)
        self._moments = ColumnMoments(head.n_elements)
        self._class_weights = np.zeros((head.n_elements, head.n_classes))

    def add(self, elements: Elements) -> None:
        head, targets, weights = elements.head, elements.targets, elements.weights
        self._n_rows += elements.n_rows
        self._n_by_element += np.bincount(elements.columns, minlength=head.n_elements)
        self.low = targets.min(initial=self.low)
        self.high = targets.max(initial=self.high)

        if head.rules.has_labels:
            self.class_counts += np.bincount(head.rules.labels(targets), minlength=head.n_classes)
        if head.rules.has_soft_targets:
            self.class_counts += targets.sum(axis=0)
            np.add.at(self._class_weights, elements.columns, weights[:, None] * targets)
        elif head.rules.has_class_axis:
            np.add.at(self._class_weights, (elements.columns, targets.astype(np.intp)), weights)
        else:
            self._moments.add(elements.columns, head.transformed(targets), weights)

    def statistics(self, n_steps: int) -> HeadStatistics:
        """Return the statistics of a head that predicts `n_steps` of these targets at once."""
        if self._head.rules.has_class_axis:
            weight = self._class_weights.sum(axis=-1)
            mean = ratio(self._class_weights, weight[:, None])
        else:
            weight, mean = self._moments.weight, self._moments.mean.copy()

        # An element that is nearly always masked takes its statistics from the others.
        is_rare = self._n_by_element < min(MIN_ROWS, self._n_by_element.max())
        mean[is_rare] = np.average(mean, axis=0, weights=weight * ~is_rare)

        # A constant column gets the smallest standard deviation among the others.
        deviation = np.where(is_rare, 0.0, self._moments.deviation)
        varies = self._head.rules.has_units & (deviation > 1e-14 * np.abs(self._moments.mean))
        spread = np.where(varies, deviation, deviation[varies].min() if varies.any() else 1.0)
        return HeadStatistics(
            mean=mean.ravel().tolist() * n_steps,
            spread=spread.tolist() * n_steps,
            weight_per_row=float(weight.sum() / self._n_rows) * n_steps,
            class_weights=self._balancing(mean, weight) if self._head.class_weights else None,
        )

    def _balancing(self, means: Floats, weights: Floats) -> list[float]:
        """Return the factors that give each class that occurs the same total weight."""
        shares = np.average(self._head.rules.class_probabilities(means), axis=0, weights=weights)
        return list(map(float, 1 / np.where(shares > 0, shares * np.count_nonzero(shares), 1)))
