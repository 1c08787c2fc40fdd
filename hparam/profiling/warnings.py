"""Warns about data that is valid but would mislead a search. It looks at samples of the rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import listing
from hparam.data.dataset import Dataset
from hparam.data.quantiles import midranks
from hparam.schema.kinds import Floats
from hparam.schema.schema import Head, Rows, Schema, n_rows_in
from hparam.schema.statistics import Statistics
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.tallies import ratio

_SAMPLE_ROWS = 5_000
_SAMPLE_VALUES = 2**21
_MAX_ELEMENTS = 128
_MAX_COMPARISONS = 2**13
_MIN_ROWS = 50
_MIN_EXAMPLES = 3
_LEAK_SHARE = 0.999


def find_warnings(dataset: Dataset, statistics: Statistics) -> list[str]:
    schema, training = dataset.schema, dataset.splits["training"]
    n_values = sum(schema.arrays[name].size for name in training.arrays)
    n_rows = min(training.n_rows, _SAMPLE_ROWS, max(_SAMPLE_VALUES // n_values, 2))
    rows = training.take_evenly(n_rows)
    columns = dict(_flat_columns(schema, rows)) if n_rows >= _MIN_ROWS else {}

    warnings: list[str] = []
    for name, head in schema.heads.items():
        elements = select_elements(schema, head, rows)
        targets = list(_single_targets(elements, _MAX_COMPARISONS // max(len(columns), 1)))
        shares = zip(head.classes or [], statistics.class_shares(name, head) or [], strict=True)
        if absent := [label for label, share in shares if not share]:
            warnings.append(
                f"Training has no example of these classes of {name!r}, so they cannot be learnt: "
                f"{listing(absent, 6)}. Add some, or merge them into others."
            )
        if not schema.windows:  # A series is expected to follow from its past.
            warnings += _leaks(name, targets, columns)
    return warnings


def rare_classes(name: str, head: Head, counts: Mapping[str, Floats]) -> Iterator[str]:
    """Warn about trained classes with too few examples to score. `counts` is keyed by split."""
    for split in [split for split in counts if split != "training"]:
        found = counts[split].round()
        rare = np.flatnonzero((counts["training"] >= 1) & (found < _MIN_EXAMPLES))
        amounts = {i: f"only {found[i]:.0f}" if found[i] else "none" for i in rare}
        labels = [f"{(head.classes or [])[i]} ({amount})" for i, amount in amounts.items()]
        if labels:
            yield (
                f"The {split} split has few or no examples of these classes of {name!r}: "
                f"{listing(labels, 6)}. Its scores say little about them, and its accuracy may "
                "look better than it is. Add examples, or merge rare classes."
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
            return midranks(_levels(self.values))[:, None]
        commonest = np.argsort(-np.bincount(self.values))[:16]
        return np.asarray(self.values[:, None] == commonest, np.float64)


@dataclass(frozen=True, slots=True)
class _Column:
    levels: NDArray[np.int16]
    is_category: bool


def _single_targets(elements: Elements, max_elements: int) -> Iterator[_Target]:
    """Yield evenly spaced elements of a target. A distribution becomes its most likely class."""
    head, rows, columns = elements.head, elements.rows, elements.columns
    has_classes = head.rules.has_classes
    values = head.rules.labels(elements.targets) if has_classes else elements.targets

    n_chosen = min(head.n_elements, max(max_elements, 1), _MAX_ELEMENTS)
    for column in np.linspace(0, head.n_elements - 1, n_chosen, dtype=np.intp):
        own = np.flatnonzero(columns == column)
        if len(own) >= _MIN_ROWS:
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
        return float(n_changes < np.count_nonzero(counts) and n_uncommon >= _MIN_EXAMPLES)
    outcomes = target.outcomes[:, 0]
    return float(np.corrcoef(midranks(levels), outcomes)[0, 1] ** 2) if outcomes.std() else 0.0


def _explained_by_groups(outcomes: Floats, groups: NDArray[np.integer[Any]]) -> float:
    """Return the share of the outcomes' variance that knowing the group removes."""
    centred = outcomes - outcomes.mean(axis=0)
    sums = np.stack([np.bincount(groups, column) for column in centred.T])
    between = ratio(np.square(sums, dtype=np.float64), np.bincount(groups).astype(np.float64)).sum()
    return float(between / ((centred**2).sum() or np.inf))


def _levels(values: NDArray[Any]) -> NDArray[np.int16]:
    """Number a sample's distinct values in increasing order."""
    return np.unique(values, return_inverse=True)[1].astype(np.int16)
