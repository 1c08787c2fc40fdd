"""Decides which split each row goes to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.data.manifest import GROUPS, DrawnBy
from hparam.settings.sources import PrepareSettings

SPLITS = ("training", "validation", "test")

Assignment = NDArray[np.uint8]
"""For each row, its index into `SPLITS`."""


@dataclass(frozen=True, slots=True)
class RowKeys:
    """What a split may depend on. Each key has one value per row, in blocks, or is empty."""

    source: str
    rows_per_file: list[int]
    classes: Sequence[NDArray[Any]] = ()
    groups: Sequence[NDArray[Any]] = ()
    times: Sequence[NDArray[Any]] = ()


def split_shares(given: Collection[str], settings: PrepareSettings) -> NDArray[np.float64]:
    """Return each split's share of the main source. If any is `given`, no test rows are drawn."""
    validation = 0 if "validation" in given else settings.validation_fraction
    test = 0 if given else settings.test_fraction
    return np.array([1 - validation - test, validation, test])


def assign(keys: RowKeys, given: Collection[str], settings: PrepareSettings) -> Assignment:
    """Choose rows for the splits that are not `given` as files."""
    shares = split_shares(given, settings)
    n_rows = sum(keys.rows_per_file)

    # RandomState, unlike Generator, gives the same split in every release of numpy.
    random = np.random.RandomState(settings.seed)
    if blocks := keys.times or keys.groups:
        _, ranks, sizes = np.unique(np.concatenate(blocks), return_inverse=True, return_counts=True)
        whole = _in_order(sizes, shares) if keys.times else shuffled_whole(sizes, shares, random)
        splits, unit = whole[ranks], "different times" if keys.times else "groups"
    elif settings.split == "file":
        sizes = np.array(keys.rows_per_file)
        splits, unit = shuffled_whole(sizes, shares, random).repeat(sizes), "files"
    elif settings.split == "order":
        splits, unit = _runs(np.round(n_rows * shares[1:]), n_rows), "rows"
    else:
        splits, unit = _at_random(n_rows, keys.classes, shares, random), "rows"

    if not (splits == 0).any() or (shares[1] and not (splits == 1).any()):
        raise HparamError(
            f"{keys.source} has too few {unit} to split into training and validation. Add some, "
            "give a --validation file, or change prepare.validation_fraction."
        )
    return splits


def record_draw(
    keys: RowKeys, splits: Assignment, settings: PrepareSettings, folder: Path
) -> DrawnBy | None:
    """Return how `assign` drew the validation rows. Save the groups, for folds to keep whole."""
    if not (splits == 1).any():
        return None
    if keys.groups:
        codes = np.unique(np.concatenate(keys.groups), return_inverse=True)[1]
        pooled = np.concatenate([codes[splits == 0], codes[splits == 1]])
        np.save(folder / GROUPS, pooled.astype(np.min_scalar_type(codes.max())))
        return "groups"
    if keys.times:
        return "time"
    return "files" if settings.split == "file" else "order" if settings.split == "order" else "rows"


def _at_random(
    n_rows: int, labels: Sequence[Any], shares: NDArray[Any], random: np.random.RandomState
) -> Assignment:
    """Assign rows at random, stratified by class. Each class keeps a row for training."""
    if not labels:
        splits = _runs(np.round(n_rows * shares[1:]), n_rows)
        random.shuffle(splits)
        return splits

    classes = np.concatenate(labels)
    sizes = np.unique(classes, return_counts=True)[1]
    held_out = np.diff(np.round(sizes.cumsum()[:, None] * shares[1:]), axis=0, prepend=0)
    by_class = [_runs(counts, size) for counts, size in zip(held_out, sizes, strict=True)]
    for each in by_class:
        each[0] = 0
        random.shuffle(each)

    splits = np.empty(n_rows, np.uint8)
    splits[np.argsort(classes, kind="stable")] = np.concatenate(by_class)
    return splits


def _runs(held_out: NDArray[Any], n_rows: int) -> Assignment:
    """Return training rows, followed by the given numbers of validation and test rows."""
    counts = [max(n_rows - int(held_out.sum()), 0), *held_out.astype(int)]
    return np.arange(3, dtype=np.uint8).repeat(counts)[:n_rows]


def shuffled_whole(
    sizes: NDArray[Any], shares: NDArray[Any], random: np.random.RandomState
) -> Assignment:
    order = random.permutation(len(sizes))
    return _in_order(sizes[order], shares)[np.argsort(order)]


def _in_order(sizes: NDArray[Any], shares: NDArray[Any]) -> Assignment:
    """Assign whole units by where their middles fall. Each split gets one, if there are enough."""
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    counts = np.bincount(np.searchsorted(shares.cumsum()[:2], middles), minlength=3)
    for split in np.flatnonzero((counts == 0) & (shares > 0)):
        if counts.max() > 1 or (split < 2 and counts[2]):
            counts[counts.argmax() if counts.max() > 1 else 2] -= 1
            counts[split] += 1
    return np.arange(3, dtype=np.uint8).repeat(counts)
