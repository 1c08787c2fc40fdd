"""Hashes rows, to recognise a row wherever it stands. No hash may change between versions."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data.split import Split
from hparam.schema.schema import Rows, Schema

Keys = NDArray[np.uint64]

_SAMPLE_ROWS = 4096
_SAMPLE_VALUES = 2**21
_FEW_EXAMPLES = 20
_NATURAL_TWINS = 0.3  # The twins that a row must have by chance, for repeats to count as natural.


def mixed(numbers: NDArray[Any]) -> Keys:
    """Scatter whole numbers evenly over 64 bits, one to one, as SplitMix64 does."""
    keys = numbers.astype(np.uint64)
    keys += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return keys


def text_key(text: str) -> np.uint64:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def row_keys(rows: Rows, names: Iterable[str]) -> Keys:
    """Hash each row of the named arrays. Zeros that pad a row change nothing."""
    total: Any = np.uint64(0)
    for name in names:
        values = rows[name].reshape(len(rows[name]), -1)
        if values.dtype.kind == "f":  # NaN and zero can each be written in several ways.
            values = np.where(np.isnan(values), np.nan, values + 0)
        words = np.ascontiguousarray(values).view(f"u{min(values.itemsize, 4)}")
        factors = mixed(text_key(name) + np.arange(words.shape[1], dtype=np.uint64)) | np.uint64(1)
        total = total + np.einsum("rc,c->r", words, factors)
    return mixed(total)


def split_keys(split: Split, names: Sequence[str]) -> Keys:
    return np.concatenate([row_keys(rows, names) for rows in split.blocks()])


def with_targets(schema: Schema) -> list[str]:
    """Return the arrays that make a row an example: its inputs and its targets."""
    return list(dict.fromkeys([*schema.served_arrays, *(x.array for x in schema.heads.values())]))


def has_repeats(values: NDArray[Any]) -> bool:
    """Return whether any value occurs twice. That is much cheaper than finding which."""
    ordered = np.sort(values)
    return bool((ordered[1:] == ordered[:-1]).any())


def count_earlier(keys: Keys) -> NDArray[np.intp]:
    """Return for each key how often it occurs before its own place."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty(len(keys), np.intp)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def is_among(keys: Keys, ordered: Keys) -> NDArray[np.bool_]:
    """Flag the keys that occur in a sorted array."""
    if len(ordered) == 0:
        return np.zeros(len(keys), bool)
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)


def repeats_are_natural(schema: Schema, split: Split, names: Sequence[str]) -> bool:
    """Return whether the named arrays are so coarse that fresh rows would often equal old ones.

    The chance that two rows agree in each column is taken from distinct examples, so that copies
    do not raise it.
    """
    n_rows = min(split.n_rows, _SAMPLE_ROWS, max(_SAMPLE_VALUES // split.row_values, 16))
    rows = split.take_evenly(n_rows)
    _, distinct = np.unique(row_keys(rows, with_targets(schema)), return_index=True)

    if len(distinct) < min(_FEW_EXAMPLES, n_rows / 2):
        return True
    n_twins = split.n_rows * len(distinct) / n_rows
    for name in names:
        n_twins *= _chances_to_agree(rows[name][distinct].reshape(len(distinct), -1)).prod()
    return bool(n_twins >= _NATURAL_TWINS)


def _chances_to_agree(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return for each column the share of the pairs of rows that have the same value in it."""
    ordered = np.sort(np.nan_to_num(values.astype(np.float64), nan=np.inf), axis=0)
    places = np.arange(1, len(ordered))[:, None]
    first_equal = np.maximum.accumulate(np.where(ordered[1:] == ordered[:-1], 0, places))
    n_pairs = len(ordered) * (len(ordered) - 1) / 2
    return np.asarray((places - first_equal).sum(axis=0) / max(n_pairs, 1))
