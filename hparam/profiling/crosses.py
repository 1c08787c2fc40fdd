"""Finds the columns with many categories, and the pairs of columns that are worth counting."""

import itertools

import numpy as np
from numpy.typing import NDArray

from hparam.data.dataset import Dataset
from hparam.data.joined import joined_split
from hparam.schema.statistics import MIN_ROWS, Crosses, Statistics

_MANY_CATEGORIES = 100
_MAX_ROWS = 300_000  # With more, embeddings have enough rows to learn from.
_MAX_PAIRED_COLUMNS = 8
_MAX_KEYS = 2**17  # Every fold of every export holds two totals for each.
_MAX_COMBINATIONS = 2**31 - 2
_MIN_GROWTH = 1.1  # A pair must have this many times as many combinations as either column has.


def find_crosses(dataset: Dataset, min_rows: int = MIN_ROWS) -> dict[str, Crosses]:
    """Return the crosses of each input that has any. They depend on no target."""
    schema = dataset.schema
    is_large = joined_split(dataset).n_rows > _MAX_ROWS
    if schema.encoded_head is None or schema.windows or is_large:
        return {}

    found = {}
    for name in schema.inputs:
        sizes = [len(names) + 1 for names in schema.arrays[name].categories or []]
        if any(size > _MANY_CATEGORIES + 1 for size in sizes):
            found[name] = _crosses(_codes(dataset, name), sizes, min_rows)
    return {name: crosses for name, crosses in found.items() if crosses.pairs}


def with_keys(statistics: Statistics, dataset: Dataset) -> Statistics:
    """Return the statistics with the keys that these rows have in the same pairs of columns."""
    found = {}
    for name, crosses in statistics.crosses.items():
        codes, keys = _codes(dataset, name), [-1]
        for first, second, start, stride in crosses.pairs:
            own, counts = np.unique(stride * codes[:, first] + codes[:, second], return_counts=True)
            keys += (start + own[counts >= crosses.min_rows]).tolist()
        found[name] = crosses.model_copy(update={"keys": keys[:_MAX_KEYS]})
    return statistics.model_copy(update={"crosses": found})


def _codes(dataset: Dataset, name: str) -> NDArray[np.int64]:
    return np.concatenate([rows[name] for rows in joined_split(dataset).blocks()]).astype(np.int64)


def _crosses(codes: NDArray[np.int64], sizes: list[int], min_rows: int) -> Crosses:
    """List the large columns alone, and then the pairs that have one, for as long as they fit."""
    by_size = sorted(range(len(sizes)), key=lambda column: -sizes[column])
    large = [column for column in by_size if sizes[column] > _MANY_CATEGORIES + 1]
    paired = itertools.combinations(by_size[:_MAX_PAIRED_COLUMNS], 2)

    pairs, keys, start = [], [-1], 0
    for first, second in [*((x, x) for x in large), *(pair for pair in paired if pair[0] in large)]:
        stride = 0 if first == second else sizes[second]
        seen, counts = np.unique(stride * codes[:, first] + codes[:, second], return_counts=True)
        own = seen[counts >= min_rows]
        n_combinations = sizes[first] * max(stride, 1)
        is_informative = first == second or len(seen) >= _MIN_GROWTH * sizes[first]
        fits = len(keys) + len(own) <= _MAX_KEYS and start + n_combinations <= _MAX_COMBINATIONS
        if is_informative and fits:
            pairs.append([first, second, start, stride])
            keys += (start + own).tolist()
            start += n_combinations
    return Crosses(pairs=pairs, keys=keys, min_rows=min_rows)
