"""Finds the rows that share their errors: neighbours in a file or in time, and the rows of one id.

An error is what a quick additive model leaves unexplained. Rows that are alike only because their
inputs are alike, as in a table that is sorted by a column, do not share their errors.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hparam.data.folds import classes_of
from hparam.data.quantiles import midranks
from hparam.data.split import Split
from hparam.schema.kinds import Floats
from hparam.schema.schema import Reading, Rows, Schema, n_rows_in
from hparam.scoring.elements import select_elements
from hparam.scoring.tallies import ratio

_MIN_ROWS = 100
_SAMPLE_ROWS, _SAMPLE_VALUES, _SAMPLE_RUNS = 8192, 2**23, 4
_MAX_COLUMNS = 32
_MAX_FLAGGED_CLASSES, _MIN_FLAGS = 4, 20
_MAX_KNOTS, _ROWS_PER_TERM = 16, 20

_MIN_CORRELATION, _MIN_STANDARD_ERRORS = 0.15, 5.0
_MAX_LAG, _ROWS_PER_LAG = 256, 50  # Interleaved recordings are alike at a lag above 1.
_MAX_RECORDING_COLUMNS, _MIN_RECORDING_ROWS = 4, 8
_MAX_SORTED_PIECES = 3

_MIN_IDS, _MAX_ID_COLUMNS = 20, 3
_MIN_ID_CORRELATION, _MIN_GROUP_CORRELATION = 0.25, 0.5
_MATCHED_ROWS = 1024


class Column(NamedTuple):
    name: str
    values: Floats
    kind: Reading | Literal["category"]

    @property
    def is_category(self) -> bool:
        return self.kind == "category"


class Outcome(NamedTuple):
    """One number a row that stands for a target. It is NaN where the target does not count."""

    values: Floats
    is_class: bool


class Id(NamedTuple):
    """A column whose rows share their errors."""

    name: str
    is_recognisable: bool
    """Whether the other inputs tell its values apart too, so that hiding it would hide nothing."""


@dataclass(frozen=True)
class Excerpt:
    """A few long runs of a split's rows, as columns of numbers."""

    columns: list[Column]
    outcomes: list[Outcome]
    classes: NDArray[np.intp]

    @classmethod
    def of(cls, schema: Schema, split: Split, order: NDArray[np.intp]) -> Self:
        """Take the runs from a list of the split's rows."""
        n_rows = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // split.row_values, 2 * _MIN_ROWS))
        places = order if len(order) <= n_rows else order[_runs(len(order), n_rows)]
        rows = split.take(places)
        outcomes = list(_outcomes(schema, rows)) if len(places) >= _MIN_ROWS else []
        return cls(_input_columns(schema, rows), outcomes, classes_of(schema, rows))

    def reach(self, *, may_be_sorted: bool) -> int:
        """Return over how many rows the errors stay alike, or 0 if neighbours' errors are not.

        With `may_be_sorted`, a table that is merely sorted by its target gets 0 too.
        """
        if may_be_sorted and self._is_merely_sorted():
            return 0
        reaches = [0]
        for errors in map(self._errors, self.outcomes):
            reaches.append(_reach(errors))
            for labels in self._recordings:
                by_label = _without_means(errors, labels)[np.argsort(labels, kind="stable")]
                reaches.append(_reach(by_label) * (int(labels.max()) + 1))
        return max(reaches)

    def ids(self) -> list[Id]:
        """Return the columns of many labels whose rows share their errors, strongest first."""
        shared = []
        for column in self.columns:
            labels = _labels_of(column) if self.outcomes else None
            if labels is not None and np.count_nonzero(np.bincount(labels) > 1) >= _MIN_IDS:
                correlation = max(self._shared_by(column, labels, x) for x in self.outcomes)
                if correlation > _MIN_ID_CORRELATION:
                    shared.append((correlation, column, labels))

        shared.sort(key=lambda each: -each[0])
        return [
            Id(column.name, share > _MIN_GROUP_CORRELATION and self._recognises(column, labels))
            for share, column, labels in shared[:_MAX_ID_COLUMNS]
        ]

    def _is_merely_sorted(self) -> bool:
        """Return whether a target is sorted, unless the inputs drift within each class too."""
        for outcome in self.outcomes:
            steps = np.diff(outcome.values[np.isfinite(outcome.values)])
            if min((steps < 0).sum(), (steps > 0).sum()) <= _MAX_SORTED_PIECES:
                return not (outcome.is_class and self._inputs_drift_within_classes())
        return False

    def _inputs_drift_within_classes(self) -> bool:
        drifting = [_reach(_without_means(x, self.classes)) > 0 for x in self._ranks.values()]
        return sum(drifting) > len(drifting) / 2

    def _shared_by(self, column: Column, labels: NDArray[np.intp], outcome: Outcome) -> float:
        """Return the correlation of two errors with the same label, or 0 if it could be chance."""
        errors = self._errors(outcome, ignored=column.name if column.is_category else None)
        counts, sums = np.bincount(labels), np.bincount(labels, errors)
        n_partners = np.asarray(counts - 1, np.float64)
        weights = ratio(np.ones(len(counts)), n_partners)  # Each row then counts once.
        n_paired = counts[counts > 1].sum()
        products = weights @ (sums**2 - np.bincount(labels, errors**2))
        correlation = float(products / (n_paired * errors.var() or np.inf))

        chance = math.sqrt(2 * counts @ weights) / n_paired
        is_smooth = not column.is_category and _autocorrelations(sums / counts, 1)[0] > 0.5
        return 0.0 if is_smooth or correlation < _MIN_STANDARD_ERRORS * chance else correlation

    def _recognises(self, column: Column, labels: NDArray[np.intp]) -> bool:
        """Return whether the nearest row by the other numbers mostly has the same label."""
        others = [ranks for name, ranks in self._ranks.items() if name != column.name]
        if not others:
            return False
        points = np.stack(others, axis=1)
        asked = np.flatnonzero(np.bincount(labels)[labels] > 1)[:_MATCHED_ROWS]
        distances = (points**2).sum(axis=1) - 2 * points[asked] @ points.T
        distances[np.arange(len(asked)), asked] = np.inf
        return bool((labels[distances.argmin(axis=1)] == labels[asked]).mean() > 0.5)

    def _errors(self, outcome: Outcome, ignored: str | None = None) -> Floats:
        """Return the residuals of the additive model, which are 0 where there is no target."""
        has_target = np.isfinite(outcome.values)
        errors = np.where(has_target, _centred_ranks(outcome.values), 0.0)
        scale = errors.std()
        # With an id's mean removed, nothing that its rows share would be left to find.
        categories = [
            labels
            for name, labels in self._categories.items()
            if name != ignored and (ignored is None or labels.max() < _MIN_IDS)
        ]
        for _ in range(2):
            errors = (errors - self._basis @ (self._basis.T @ errors)) * has_target
            for labels in categories:
                errors = _without_means(errors, labels) * has_target
        return errors if errors.std() > 0.05 * scale else np.zeros(len(errors))

    @cached_property
    def _recordings(self) -> list[NDArray[np.intp]]:
        """The labels of the columns most likely to tell interleaved recordings apart."""
        found = [x for column in self.columns if (x := _labels_of(column)) is not None]
        usable = [x for x in found if 0 < x.max() < len(x) / _MIN_RECORDING_ROWS]
        return sorted(usable, key=lambda labels: -labels.max())[:_MAX_RECORDING_COLUMNS]

    @cached_property
    def _ranks(self) -> dict[str, Floats]:
        numbers = _evenly_spaced([x for x in self.columns if not x.is_category], _MAX_COLUMNS)
        return {column.name: _centred_ranks(column.values) for column in numbers}

    @cached_property
    def _categories(self) -> dict[str, NDArray[np.intp]]:
        categories = _evenly_spaced([x for x in self.columns if x.is_category], _MAX_COLUMNS)
        return {x.name: np.unique(x.values, return_inverse=True)[1] for x in categories}

    @cached_property
    def _basis(self) -> Floats:
        """Orthonormal columns that span a piecewise linear function of each number."""
        n_rows = len(self.outcomes[0].values)
        n_terms = n_rows // _ROWS_PER_TERM
        ranks = _evenly_spaced([*self._ranks.values()], 4 * n_terms)
        n_knots = min(max(n_terms // max(len(ranks), 1), 1), _MAX_KNOTS)
        knots = np.linspace(-0.5, 0.5, n_knots, endpoint=False)
        terms = [np.ones(n_rows), *(np.maximum(x, knot) for x in ranks for knot in knots)]
        design = np.stack(terms, axis=1)
        variances, axes = np.linalg.eigh(design.T @ design)
        is_kept = variances > 1e-10 * variances.max()
        return np.asarray(design @ (axes[:, is_kept] / np.sqrt(variances[is_kept])))


def jumps(schema: Schema, split: Split) -> NDArray[np.float32]:
    """Return how far each row's inputs are from those of the row before."""

    def numbers(rows: Rows) -> Floats:
        columns = _evenly_spaced(_input_columns(schema, rows), _MAX_COLUMNS)
        return np.nan_to_num([np.zeros(n_rows_in(rows)), *(x.values for x in columns)]).T

    first = numbers(next(split.blocks(min(split.block_rows, _MATCHED_ROWS))))
    last, spreads, found = first[:1], first.std(axis=0), []
    for rows in split.blocks():
        values = np.concatenate([last, numbers(rows)])
        found.append(ratio(np.abs(np.diff(values, axis=0)), spreads).sum(axis=1, dtype=np.float32))
        last = values[-1:]
    return np.concatenate(found)


def _input_columns(schema: Schema, rows: Rows) -> list[Column]:
    """Return every column of a table, and some evenly spaced values of any other dense input."""
    columns = []
    for name in schema.inputs:
        array = schema.arrays[name]
        if array.sparse:
            continue
        values = rows[name].reshape(n_rows_in(rows), -1)
        places = array.source_columns or {
            f"{name}[{i}]": i for i in _evenly_spaced(range(array.size), _MAX_COLUMNS)
        }
        for column, i in places.items():
            kind: Any = "category" if array.categories else array.readings.get(column, "number")
            columns.append(Column(column, values[:, i].astype(np.float64), kind))
    return columns


def _outcomes(schema: Schema, rows: Rows) -> Iterator[Outcome]:
    """Yield each head's mean over a row's elements: of its numbers, or of a class's flag."""
    for head in schema.heads.values():
        elements = select_elements(schema, head, rows)
        by_element = [elements.targets]
        if head.rules.has_classes:
            labels = np.nan_to_num(elements.targets)
            labels = labels.argmax(axis=-1) if head.rules.has_soft_targets else labels.round()
            classes, counts = np.unique(labels, return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[:_MAX_FLAGGED_CLASSES]
            is_frequent = np.minimum(counts, len(labels) - counts) >= _MIN_FLAGS
            by_element = [labels == classes[i] for i in commonest if is_frequent[i]]

        n_elements = np.bincount(elements.rows, minlength=elements.n_rows)
        for values in by_element:
            with np.errstate(all="ignore"):
                means = np.bincount(elements.rows, values, elements.n_rows) / n_elements
            yield Outcome(means, head.rules.has_classes)


def _labels_of(column: Column) -> NDArray[np.intp] | None:
    """Number a column's values, if they are categories or whole numbers."""
    if column.kind == "date" or not np.array_equal(column.values, column.values.round()):
        return None
    return np.unique(column.values, return_inverse=True)[1]


def _reach(errors: Floats) -> int:
    """Return the lag at which the autocorrelation has faded, or 0 if it is never clear."""
    n_rows = len(errors)
    correlations = _autocorrelations(errors, n_rows // 8)
    threshold = max(_MIN_CORRELATION, _MIN_STANDARD_ERRORS / math.sqrt(n_rows))
    near = correlations[: min(n_rows // _ROWS_PER_LAG, _MAX_LAG)]
    if not near.max() > threshold:
        return 0
    period = int(near.argmax()) + 1
    has_faded = correlations[period - 1 :: period] < _MIN_CORRELATION
    return period * (int(np.append(has_faded, True).argmax()) + 1)


def _autocorrelations(values: Floats, n_lags: int) -> Floats:
    """Return the autocorrelation at each lag from 1 to `n_lags`."""
    spectrum = np.fft.rfft(values - values.mean(), 2 * len(values))
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)
    return ratio(covariances[1 : n_lags + 1], covariances[:1])


def _centred_ranks(values: Floats) -> Floats:
    """Return ranks from -0.5 to 0.5, which no outlier dominates. NaN gets 0."""
    is_number = ~np.isnan(values)
    _, levels = np.unique(values[is_number], return_inverse=True)
    ranks = np.zeros(len(values))
    ranks[is_number] = midranks(levels) / len(levels) - 0.5
    return ranks


def _without_means(values: Floats, labels: NDArray[np.intp]) -> Floats:
    return np.asarray(values - (np.bincount(labels, values) / np.bincount(labels))[labels])


def _runs(n_rows: int, n_taken: int) -> NDArray[np.intp]:
    length = n_taken // _SAMPLE_RUNS
    starts = np.linspace(0, n_rows - length, _SAMPLE_RUNS, dtype=np.intp)
    return np.asarray(starts[:, None] + np.arange(length)).ravel()


def _evenly_spaced(items: Any, max_items: int) -> list[Any]:
    return list(items[:: math.ceil(len(items) / max_items) or 1])
