"""Decides which split each row goes to: by the lot of its unit, or by its place in an order."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data.keys import Keys, has_repeats, mixed
from hparam.schema.kinds import Floats
from hparam.settings.sources import PrepareSettings

SPLITS = ("training", "validation", "test")
TRAINING, VALIDATION, TEST = range(len(SPLITS))

Assignment = NDArray[np.uint8]
"""For each row, its index into `SPLITS`."""

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SLACK = 0.5  # How far a class's number of held-out units may be from its share, as a part of that.


def split_shares(given: Collection[str], settings: PrepareSettings) -> Floats:
    """Return each split's share of the main source. If any is `given`, no test rows are drawn."""
    validation = 0 if "validation" in given else settings.validation_fraction
    test = 0 if given else settings.test_fraction
    return np.array([1 - validation - test, validation, test])


def random_draws(lots: Keys, seed: int) -> Floats:
    """Turn each lot into a number from 0 to 1, whatever other lots there are."""
    return mixed(lots ^ mixed(np.array([seed]))) / 2.0**64


def even_draws(numbers: NDArray[np.intp], seed: int) -> Floats:
    """Spread consecutive numbers evenly from 0 to 1, so that even a few get their shares."""
    return (random_draws(np.zeros(1, np.uint64), seed) + numbers * _GOLDEN_RATIO) % 1


def by_draws(row_draws: Floats, classes: NDArray[np.intp], shares: NDArray[Any]) -> Assignment:
    """Assign rows by numbers from 0 to 1. The rows with one number are a unit, and share a split.

    A unit's number alone decides its split. Only where that gives a class far from its share, or
    no unit for training, do the nearest units change their split.
    """
    if not has_repeats(row_draws):
        return _assign_units(row_draws, classes, shares)

    # A unit counts for the rarest class that it has. A huge one is a class alone, and so trains.
    draws, codes, sizes = np.unique(row_draws, return_inverse=True, return_counts=True)
    rarities = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(len(draws), len(rarities))
    np.minimum.at(strata, codes, rarities[classes])
    is_huge = sizes > max(shares[1:].max() * len(codes), 2 * sizes.mean())
    strata[is_huge] = len(rarities) + np.arange(is_huge.sum())
    return _assign_units(draws, strata, shares)[codes]


def _assign_units(draws: Floats, strata: NDArray[np.intp], shares: NDArray[Any]) -> Assignment:
    """The lowest draws of a stratum are for the test, and the highest for validation."""
    splits = np.full(len(draws), TRAINING, np.uint8)
    splits[draws < shares[TEST]] = TEST
    splits[draws >= 1 - shares[VALIDATION]] = VALIDATION

    sizes = np.bincount(strata)
    n_validation, n_test = (
        np.bincount(strata[splits == split], minlength=len(sizes)) for split in (VALIDATION, TEST)
    )
    n_spare = np.maximum(sizes - 1, 0)
    due_validation = np.minimum(_near(n_validation, sizes * shares[VALIDATION]), n_spare)
    due_test = np.minimum(_near(n_test, sizes * shares[TEST]), n_spare - due_validation)

    is_uneven = (due_validation != n_validation) | (due_test != n_test)
    moved = np.flatnonzero(is_uneven[strata])
    counts = np.stack([due_test, sizes - due_test - due_validation, due_validation], axis=1)
    in_order = np.tile([TEST, TRAINING, VALIDATION], is_uneven.sum()).repeat(
        counts[is_uneven].ravel()
    )
    splits[moved[np.lexsort((draws[moved], strata[moved]))]] = in_order

    _fill_empty_splits(splits, draws, strata, shares)
    return splits


def _near(counts: NDArray[np.intp], expected: Floats) -> NDArray[np.intp]:
    """Clip counts to within `_SLACK` of the expected ones. From half a unit on, one is due."""
    low, high = np.floor((1 - _SLACK) * expected + 0.75), np.ceil((1 + _SLACK) * expected)
    return np.asarray(np.clip(counts, low, high), np.intp)


def _fill_empty_splits(
    splits: Assignment, draws: Floats, strata: NDArray[Any], shares: NDArray[Any]
) -> None:
    """Give an empty split the nearest unit that training can spare. Validation needs one most."""
    for split, nearness in ((VALIDATION, draws), (TEST, -draws)):
        if split in splits or not shares[split]:
            continue
        is_training = splits == TRAINING
        is_spare = is_training & (np.bincount(strata, is_training)[strata] > 1)
        if split == VALIDATION and not is_spare.any():
            is_spare = splits == TEST
        if is_spare.any():
            splits[np.where(is_spare, nearness, -np.inf).argmax()] = split


def by_order(ranks: NDArray[Any], shares: NDArray[Any]) -> Assignment:
    """Hold out the rows that come last. Those of equal rank go where their middle falls.

    Each split gets one rank, if there are enough.
    """
    _, codes, sizes = np.unique(ranks, return_inverse=True, return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    counts = np.bincount(np.searchsorted(shares.cumsum()[:2], middles), minlength=3)
    for split in np.flatnonzero((counts == 0) & (shares > 0)):
        giver = counts.argmax() if counts.max() > 1 else TEST
        if counts[giver]:
            counts[giver] -= 1
            counts[split] += 1
    return np.arange(3, dtype=np.uint8).repeat(counts)[codes]
