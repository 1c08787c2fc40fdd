"""Finds the columns with many categories, and the pairs of columns that are worth counting."""

import itertools

import numpy as np
from numpy.typing import NDArray

from hparam.data.dataset import Dataset
from hparam.data.manifest import MAIN_SPLITS
from hparam.schema.statistics import Crosses

_MANY_CATEGORIES = 100
_MOST_ROWS = 300_000  # With more, embeddings have enough rows to learn from.
_MOST_PAIRED_COLUMNS = 8
_MOST_KEYS = 2**17  # Every fold of every export holds two totals for each.
_MOST_COMBINATIONS = 2**31 - 2
_MIN_NEWS = 1.1  # A pair must have this many times as many combinations as either column has.


def find_crosses(dataset: Dataset) -> dict[str, Crosses]:
    """Return the crosses of each input that has any. They depend on no target."""
    schema = dataset.schema
    splits = [dataset.splits[name] for name in MAIN_SPLITS if name in dataset.splits]
    is_large = sum(split.n_rows for split in splits) > _MOST_ROWS
    if schema.encoded_head is None or schema.windows or is_large:
        return {}

    found = {}
    for name in schema.inputs:
        sizes = [len(names) + 1 for names in schema.arrays[name].categories or []]
        if any(size > _MANY_CATEGORIES + 1 for size in sizes):
            codes = np.concatenate([rows[name] for split in splits for rows in split.blocks()])
            found[name] = _crosses(codes.astype(np.int64), sizes)
    return {name: crosses for name, crosses in found.items() if crosses.pairs}


def _crosses(codes: NDArray[np.int64], sizes: list[int]) -> Crosses:
    """List the large columns alone, and then the pairs that have one, for as long as they fit."""
    by_size = sorted(range(len(sizes)), key=lambda column: -sizes[column])
    large = [column for column in by_size if sizes[column] > _MANY_CATEGORIES + 1]
    paired = itertools.combinations(by_size[:_MOST_PAIRED_COLUMNS], 2)

    pairs, keys, start = [], [-1], 0
    for first, second in [*((x, x) for x in large), *(pair for pair in paired if pair[0] in large)]:
        stride = 0 if first == second else sizes[second]
        own = np.unique(stride * codes[:, first] + codes[:, second])
        n_combinations = sizes[first] * max(stride, 1)
        is_news = first == second or len(own) >= _MIN_NEWS * sizes[first]
        fits = len(keys) + len(own) <= _MOST_KEYS and start + n_combinations <= _MOST_COMBINATIONS
        if is_news and fits:
            pairs.append([first, second, start, stride])
            keys += (start + own).tolist()
            start += n_combinations
    return Crosses(pairs=pairs, keys=keys)
