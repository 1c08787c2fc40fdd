"""Warns of data that is valid but would ruin a search. Judged from samples of the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.core.elements import select_elements
from hparam.core.errors import listing
from hparam.core.schema import Head, Rows, Schema
from hparam.core.statistics import Statistics
from hparam.core.tallies import Floats, ratio
from hparam.data.dataset import Dataset

_SAMPLE_ROWS = 5_000
_SAMPLE_VALUES = 2**21
_LEAST_ROWS = 50
_REPEATED_SHARE = 0.02
_GIVING_AWAY = 0.999
_DRIFTING = 0.1


def audit(dataset: Dataset, statistics: Statistics) -> list[str]:
    schema, training = dataset.schema, dataset.splits["training"]
    n_rows = min(training.n_rows, _SAMPLE_ROWS, max(_SAMPLE_VALUES // training.row_values, 1))
    rows = training.take(np.linspace(0, training.n_rows - 1, n_rows, dtype=np.intp))

    warnings: list[str] = []
    for name, head in schema.heads.items():
        warnings += _absent_classes(name, head, statistics.class_shares(name, head))
        elements = select_elements(schema, head, rows)
        if (
            head.n_elements == 1
            and head.kind != "distribution"
            and len(elements.rows) >= _LEAST_ROWS
        ):
            counted = {array: values[elements.rows] for array, values in rows.items()}
            warnings += _giveaways(name, head, elements.targets, schema, counted)
            warnings += _drift(name, head, elements.targets)
    return warnings


class RepeatFinder:
    """Looks for a sample of the validation rows among the training rows that it is shown."""

    def __init__(self, dataset: Dataset) -> None:
        digests = _digests(dataset.validation_sample().arrays)
        self._wanted, self._counts = np.unique(digests, return_counts=True)
        self._is_found = np.zeros(len(self._wanted), dtype=bool)

    def add(self, rows: Rows) -> None:
        digests = _digests(rows)
        nearest = np.searchsorted(self._wanted, digests).clip(max=len(self._wanted) - 1)
        self._is_found[nearest[self._wanted[nearest] == digests]] = True

    def warnings(self) -> Iterator[str]:
        if (share := np.average(self._is_found, weights=self._counts)) > _REPEATED_SHARE:
            yield (
                f"{share:.0%} of the validation rows also occur in training, targets and all. "
                "Unless new rows will too, scores flatter. Remove the copies, or set prepare.group."
            )


def _digests(rows: Rows) -> NDArray[np.uint64]:
    """A random linear hash of each row's bytes."""
    random, total = np.random.default_rng(0), np.uint64(0)
    for values in rows.values():
        words = values.reshape(len(values), -1).view(f"u{min(values.itemsize, 4)}")
        factors = random.integers(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1
        total = total + np.einsum("rc,c->r", words, factors)
    return np.asarray(total)


def _absent_classes(name: str, head: Head, shares: list[float] | None) -> Iterator[str]:
    if absent := [
        c for c, share in zip(head.classes or [], shares or [], strict=True) if not share
    ]:
        yield (
            f"Training has no example of these classes of {name!r}, so they cannot be learnt: "
            f"{listing(absent, 6)}. Add some, or merge them into others."
        )


def _giveaways(name: str, head: Head, targets: Floats, schema: Schema, rows: Rows) -> Iterator[str]:
    telling = []
    for array in schema.inputs:
        if len(schema.arrays[array].shape) > 1 or schema.arrays[array].sparse:
            continue
        spec, columns = schema.arrays[array], rows[array].reshape(len(targets), -1).T
        names = spec.columns or [f"{array}[:, {i}]" for i in range(len(columns))]
        for column, values in zip(names, columns, strict=True):
            if _explained(head, targets, values, is_category=bool(spec.categories)) > _GIVING_AWAY:
                telling.append(column)
    if telling:
        yield (
            f"{name!r} can be read almost exactly from {listing(telling, 6)} alone. If that is not "
            "known when a prediction is needed, --drop it."
        )


def _drift(name: str, head: Head, targets: Floats) -> Iterator[str]:
    tenths = np.arange(len(targets)) * 10 // len(targets)
    if _share_within(_outcomes(head, targets), tenths) > _DRIFTING + 30 / len(targets):
        yield (
            f"{name!r} changes along the rows. If they are only sorted, split them at random. If "
            "they are in time order, a random split flatters: set prepare.split=order."
        )


def _explained(head: Head, targets: Floats, values: NDArray[Any], *, is_category: bool) -> float:
    """Return the share of the target's variation that one column accounts for."""
    levels, level_of_row = np.unique(values, return_inverse=True)
    if len(levels) <= len(values) / 10:
        return _share_within(_outcomes(head, targets), level_of_row)
    if is_category:
        return 0.0

    if head.classes:  # Do a few thresholds separate the classes?
        n_changes = np.count_nonzero(np.diff(targets[np.argsort(level_of_row, kind="stable")]))
        return float(0 < n_changes < len(np.unique(targets)))
    outcomes = _ranks(targets)
    return float(np.corrcoef(_ranks(values), outcomes)[0, 1] ** 2) if outcomes.std() else 0.0


def _outcomes(head: Head, targets: Floats) -> Floats:
    """Return (rows, k): ranks for a quantity, and flags for the commonest classes."""
    if not head.classes:
        return _ranks(targets)[:, None]
    commonest = np.argsort(-np.bincount(targets.astype(np.intp)))[:16]
    return np.asarray(targets[:, None] == commonest, np.float64)


def _share_within(outcomes: Floats, groups: NDArray[np.intp]) -> float:
    """Return the share of the outcomes' variance that knowing the group removes."""
    centred = outcomes - outcomes.mean(axis=0)
    sums = np.stack([np.bincount(groups, column) for column in centred.T])
    between = ratio(np.square(sums, dtype=np.float64), np.bincount(groups).astype(np.float64)).sum()
    return float(between / ((centred**2).sum() or np.inf))


def _ranks(values: NDArray[Any]) -> Floats:
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[level])
