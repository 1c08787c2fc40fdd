"""Hashes rows, to recognise a row wherever it stands. No hash may change between versions."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data.split import Split
from hparam.schema.schema import Rows, Schema

Keys = NDArray[np.uint64]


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
