"""Warns about data that is valid but would mislead a search. It looks at samples of the rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import listing
from hparam.data.dataset import Dataset
from hparam.schema.schema import Head, Rows, Schema, n_rows_in
from hparam.schema.statistics import InputStatistics, Statistics
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.tallies import Floats, ratio

_SAMPLE_ROWS = 5_000
_SAMPLE_VALUES = 2**21
_MOST_ELEMENTS = 128
_MOST_COMPARISONS = 2**13
_LEAST_ROWS = 50
_LEAST_EXAMPLES = 3
_REPEATED_SHARE = 0.02
_LEAK_SHARE = 0.999
_DRIFT_SHARE = 0.1
# float32 has only about a hundred values within a spread that is this share of its centre.
_LEAST_RELATIVE_SPREAD = 1e-5
_BUCKET_SHIFT = 44  # The top 20 bits of a hash choose its bucket.


def find_warnings(dataset: Dataset, statistics: Statistics) -> list[str]:
    schema, training = dataset.schema, dataset.splits["training"]
    n_values = sum(schema.arrays[name].size for name in training.arrays)
    n_rows = min(training.n_rows, _SAMPLE_ROWS, max(_SAMPLE_VALUES // n_values, 2))
    rows = training.take(np.linspace(0, training.n_rows - 1, n_rows, dtype=np.intp))
    columns = dict(_flat_columns(schema, rows)) if n_rows >= _LEAST_ROWS else {}

    warnings: list[str] = []
    for name, found in statistics.inputs.items():
        warnings += _imprecise_input(name, schema.arrays[name].columns, found, rows[name])
    for name, head in schema.heads.items():
        elements = select_elements(schema, head, rows)
        targets = list(_single_targets(elements, _MOST_COMPARISONS // max(len(columns), 1)))
        warnings += _imprecise_target(name, elements, rows[head.array])
        shares = zip(head.classes or [], statistics.class_shares(name, head) or [], strict=True)
        if absent := [label for label, share in shares if not share]:
            warnings.append(
                f"Training has no example of these classes of {name!r}, so they cannot be learnt: "
                f"{listing(absent, 6)}. Add some, or merge them into others."
            )
        if not schema.windows:  # A series is expected to drift, and to follow from its past.
            warnings += _leaks(name, targets, columns)
            warnings += _drift(name, targets)
    return warnings


def rare_classes(name: str, head: Head, counts: Mapping[str, Floats]) -> Iterator[str]:
    """Warn about trained classes with too few examples to score. `counts` is keyed by split."""
    for split in [split for split in counts if split != "training"]:
        found = counts[split].round()
        rare = np.flatnonzero((counts["training"] >= 1) & (found < _LEAST_EXAMPLES))
        amounts = {i: f"only {found[i]:.0f}" if found[i] else "none" for i in rare}
        labels = [f"{(head.classes or [])[i]} ({amount})" for i, amount in amounts.items()]
        if labels:
            yield (
                f"The {split} split has few or no examples of these classes of {name!r}: "
                f"{listing(labels, 6)}. Its scores say little about them, and its accuracy may "
                "look better than it is. Add examples, or merge rare classes."
            )


class RepeatFinder:
    """Looks for a sample of the validation rows among the training rows."""

    def __init__(self, dataset: Dataset) -> None:
        hashes = _hashes(dataset.validation_sample().arrays)
        self._wanted, self._counts = np.unique(hashes, return_counts=True)
        self._is_found = np.zeros(len(self._wanted), dtype=bool)
        self._is_wanted_bucket = np.zeros(2 ** (64 - _BUCKET_SHIFT), dtype=bool)
        self._is_wanted_bucket[self._wanted >> _BUCKET_SHIFT] = True

    def add(self, rows: Rows) -> None:
        hashes = _hashes(rows)
        hashes = hashes[self._is_wanted_bucket[hashes >> _BUCKET_SHIFT]]  # A fast filter.
        nearest = np.searchsorted(self._wanted, hashes).clip(max=len(self._wanted) - 1)
        self._is_found[nearest[self._wanted[nearest] == hashes]] = True

    def warnings(self) -> Iterator[str]:
        if (share := np.average(self._is_found, weights=self._counts)) > _REPEATED_SHARE:
            yield (
                f"{share:.0%} of the validation rows also occur in training, with the same "
                "targets. Validation scores will be too optimistic, unless new rows repeat "
                "training rows too. Remove the copies, or set prepare.group."
            )


def _hashes(rows: Rows) -> NDArray[np.uint64]:
    """Return a random linear hash of each row's bytes."""
    random = np.random.default_rng(0)
    total = np.uint64(0)
    for values in rows.values():
        words = values.reshape(len(values), -1).view(f"u{min(values.itemsize, 4)}")
        factors = random.integers(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1
        total = total + np.einsum("rc,c->r", words, factors)
    return np.asarray(total)


def _imprecise_input(
    name: str, columns: list[str] | None, found: InputStatistics, values: NDArray[Any]
) -> Iterator[str]:
    values = np.moveaxis(values, 1, -1) if found.layout.has_channels_first else values
    _, sampled = _scales(values.reshape(-1, found.layout.n_channels).astype(np.longdouble))
    spreads = np.where(found.spread, found.spread, sampled)
    return _imprecise(name, columns, np.array(found.center), spreads)


def _imprecise_target(name: str, elements: Elements, values: NDArray[Any]) -> Iterator[str]:
    head = elements.head
    if head.rules.has_units:
        counted = np.full((elements.n_rows, head.n_elements), np.nan, np.longdouble)
        counted.put(elements.positions, values.take(elements.positions))
        yield from _imprecise(name, None if head.shape else [name], *_scales(counted))


def _scales(values: NDArray[np.longdouble]) -> tuple[Floats, Floats]:
    """Return each column's centre and spread. Long doubles hold 64-bit integers exactly."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return ((high + low) / 2).astype(np.float64), ((high - low) / 4).astype(np.float64)


def _imprecise(
    name: str, columns: list[str] | None, centers: Floats, spreads: Floats
) -> Iterator[str]:
    """Name the columns whose variation is lost in float32, which models compute with."""
    least = np.maximum(_LEAST_RELATIVE_SPREAD * np.abs(centers), np.finfo(np.float32).tiny)
    lost = np.flatnonzero((spreads > 0) & (spreads < least))
    if len(lost):
        first, *others = (repr(columns[i]) if columns else f"{i} of {name!r}" for i in lost)
        also = f" This also affects column {listing(others)}." if others else ""
        yield (
            f"Column {first} varies by about {spreads[lost[0]]:.3g} around {centers[lost[0]]:.6g}, "
            f"which float32 mostly rounds away.{also} Subtract the offset from the data, or "
            "rescale values that are tiny."
        )


@dataclass(frozen=True)
class _Target:
    """One element of a head's target, in the rows where it counts."""

    rows: NDArray[np.intp]
    values: NDArray[Any]
    has_classes: bool

    @cached_property
    def outcomes(self) -> Floats:
        """(rows, k): ranks for a quantity, and flags for the commonest classes."""
        if not self.has_classes:
            return _ranks(_levels(self.values))[:, None]
        commonest = np.argsort(-np.bincount(self.values))[:16]
        return np.asarray(self.values[:, None] == commonest, np.float64)


@dataclass(frozen=True, slots=True)
class _Column:
    levels: NDArray[np.int16]
    is_category: bool


def _single_targets(elements: Elements, most: int) -> Iterator[_Target]:
    """Yield evenly spaced elements of a target. A distribution becomes its most likely class."""
    head, rows, columns = elements.head, elements.rows, elements.columns
    has_classes = head.rules.has_classes
    values = head.rules.labels(elements.targets) if has_classes else elements.targets

    n_chosen = min(head.n_elements, max(most, 1), _MOST_ELEMENTS)
    for column in np.linspace(0, head.n_elements - 1, n_chosen, dtype=np.intp):
        own = np.flatnonzero(columns == column)
        if len(own) >= _LEAST_ROWS:
            yield _Target(rows[own], values[own], has_classes)


def _flat_columns(schema: Schema, rows: Rows) -> Iterator[tuple[str, _Column]]:
    for name in schema.inputs:
        array = schema.arrays[name]
        if len(array.shape) <= 1 and not array.sparse:
            columns = rows[name].reshape(n_rows_in(rows), -1).T
            names = array.columns or [f"{name}[:, {i}]" for i in range(len(columns))]
            for column, values in zip(names, columns, strict=True):
                yield column, _Column(_levels(values), is_category=bool(array.categories))


def _leaks(name: str, targets: list[_Target], columns: Mapping[str, _Column]) -> Iterator[str]:
    leaking = [
        label
        for label, column in columns.items()
        if any(_explained(target, column) > _LEAK_SHARE for target in targets)
    ]
    if leaking:
        what = f"Part of {name!r}" if len(targets) > 1 else repr(name)
        yield (
            f"{what} can be read almost exactly from {listing(leaking, 6)} alone. If that is not "
            "known when a prediction is needed, prepare the data without it."
        )


def _drift(name: str, targets: list[_Target]) -> Iterator[str]:
    for target in targets:
        n_rows = len(target.rows)
        tenths = np.arange(n_rows) * 10 // n_rows
        if _explained_by_groups(target.outcomes, tenths) > _DRIFT_SHARE + 30 / n_rows:
            yield (
                f"{name!r} changes along the rows. If they are only sorted, split them at random. "
                "If they are in time order, a random split gives optimistic scores: set "
                "prepare.split=order."
            )
            return


def _explained(target: _Target, column: _Column) -> float:
    """Return the share of the target's variation that one column accounts for."""
    levels = column.levels[target.rows]
    if np.count_nonzero(np.bincount(levels)) <= len(levels) / 10:
        return _explained_by_groups(target.outcomes, levels)
    if column.is_category:
        return 0.0

    if target.has_classes:  # Do a few thresholds separate the classes, and not by chance?
        n_changes = np.count_nonzero(np.diff(target.values[np.argsort(levels, kind="stable")]))
        counts = np.bincount(target.values)
        n_uncommon = len(levels) - counts.max()
        return float(n_changes < np.count_nonzero(counts) and n_uncommon >= _LEAST_EXAMPLES)
    outcomes = target.outcomes[:, 0]
    return float(np.corrcoef(_ranks(levels), outcomes)[0, 1] ** 2) if outcomes.std() else 0.0


def _explained_by_groups(outcomes: Floats, groups: NDArray[np.integer[Any]]) -> float:
    """Return the share of the outcomes' variance that knowing the group removes."""
    centred = outcomes - outcomes.mean(axis=0)
    sums = np.stack([np.bincount(groups, column) for column in centred.T])
    between = ratio(np.square(sums, dtype=np.float64), np.bincount(groups).astype(np.float64)).sum()
    return float(between / ((centred**2).sum() or np.inf))


def _levels(values: NDArray[Any]) -> NDArray[np.int16]:
    """Number a sample's distinct values in increasing order."""
    return np.unique(values, return_inverse=True)[1].astype(np.int16)


def _ranks(levels: NDArray[np.int16]) -> Floats:
    counts = np.bincount(levels)
    return np.asarray((counts.cumsum() - counts / 2)[levels])
