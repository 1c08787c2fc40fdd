"""Decides what a model may keep of its rows: no name, total or difference that is of very few.

Hiding the totals that would give others away is what statistical offices call cell suppression.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hparam.data.dataset import Dataset
from hparam.data.runs import Integers
from hparam.schema.schema import FOLD, Schema
from hparam.schema.statistics import Crosses

Flags = NDArray[np.bool_]


def without_rare_categories(dataset: Dataset, learnt: Sequence[str], min_rows: int) -> Schema:
    """Return the schema with only the categories that `min_rows` rows of these splits have.

    A column that has none keeps the empty text, which names nobody, since no list may be empty.
    """
    schema = dataset.schema
    stored = dataset.steps or dataset  # A step is in many windows, but counts once.
    arrays = dict(schema.arrays)
    for name in schema.inputs:
        if not (categories := arrays[name].categories):
            continue
        counts = [np.zeros(len(names) + 1, np.int64) for names in categories]
        for rows in itertools.chain(*(stored.splits[split].blocks() for split in learnt)):
            for own, codes in zip(counts, rows[name].T, strict=True):
                own += np.bincount(codes.astype(np.intp), minlength=len(own))

        common = [
            list(itertools.compress(names, own[1:] >= min_rows)) or [""]
            for names, own in zip(categories, counts, strict=True)
        ]
        arrays[name] = arrays[name].model_copy(update={"categories": common})
    return schema.model_copy(update={"arrays": arrays})


def validated_as_new(dataset: Dataset, min_rows: int) -> Dataset:
    """Return data in folds, where validation reads as unknown a category with just enough rows.

    The other rows alone would not have made it known, so its own would score better than new ones.
    """
    split = dataset.splits["validation"]
    if FOLD not in split.arrays or min_rows == 1:
        return dataset

    arrays = dict(split.arrays)
    for name in dataset.schema.inputs:
        if dataset.schema.arrays[name].categories:
            arrays[name] = codes = arrays[name].copy()
            for column in codes.T:
                column[np.bincount(column.astype(np.intp))[column] == min_rows] = 0
    return replace(dataset, splits=dataset.splits | {"validation": replace(split, arrays=arrays)})


def safe_keys(crosses: Crosses, slots: Integers, codes: Integers) -> Flags:
    """Flag the keys whose totals over these rows may be published together.

    `slots` has each row's place among the keys for each pair, and `codes` has its categories.
    Each of these is then of no rows, or of at least `crosses.min_rows`:

    - a total,
    - the difference of any two totals,
    - what one pair's totals leave of a category's rows, or of all the rows.
    """
    min_rows = crosses.min_rows
    counts = np.bincount(slots.ravel(), minlength=len(crosses.keys))
    is_safe = counts >= min_rows
    is_safe[0] = False

    by_pair = np.ascontiguousarray(slots.T)
    for earlier, later in itertools.combinations(by_pair, 2):
        both = is_safe[earlier] & is_safe[later]
        is_safe[_near_copies(earlier[both], later[both], counts, min_rows)] = False

    # Hiding a key leaves more rows of the pair's other column too, so this may take a few rounds.
    for own, (first, second, *_) in zip(by_pair, crosses.pairs, strict=True):
        groupings = codes[:, first], codes[:, second], np.zeros_like(own)
        while exposing := [
            key
            for groups in groupings
            for key in _complements(own, groups, counts, is_safe, min_rows)
        ]:
            is_safe[exposing] = False
    return is_safe


def _near_copies(earlier: Integers, later: Integers, counts: Integers, min_rows: int) -> Integers:
    """Return the later keys whose rows are those of an earlier key, but for a few."""
    is_close = np.abs(counts[earlier] - counts[later]) < min_rows
    joined = earlier[is_close].astype(np.int64) * len(counts) + later[is_close]
    combinations, n_shared = np.unique(joined, return_counts=True)
    one, other = np.divmod(combinations, len(counts))
    n_apart = counts[one] + counts[other] - 2 * n_shared
    return other[(n_apart > 0) & (n_apart < min_rows)]


def _complements(
    slots: Integers, groups: Integers, counts: Integers, is_safe: Flags, min_rows: int
) -> Integers:
    """Return the smallest safe key of each group in which the safe keys leave only a few rows."""
    is_covered = is_safe[slots]
    n_left = np.bincount(groups, ~is_covered)[groups]
    rows = np.flatnonzero(is_covered & (n_left > 0) & (n_left < min_rows))
    rows = rows[np.lexsort((slots[rows], counts[slots[rows]]))]
    _, smallest = np.unique(groups[rows], return_index=True)
    return slots[rows[smallest]]
