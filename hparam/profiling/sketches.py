"""Recognises a model's training rows in a file, from a sketch that an export can safely hold."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from hparam.data.keys import Keys
from hparam.schema.statistics import Sketch

_MAX_BUCKETS = 1024
_USUAL_ROWS_PER_BUCKET = 8
_MIN_ROWS_PER_BUCKET = 5
_MIN_SHARE = 0.3  # Some tables repeat a fifth of their rows, and so do their fresh rows.


def sketch_of(key_blocks: Iterable[Keys], n_rows: int) -> Sketch:
    """Sketch `n_rows` rows, from their keys."""
    n_buckets = min(max(n_rows // _USUAL_ROWS_PER_BUCKET, 1), _MAX_BUCKETS)
    sums, counts = np.zeros((2, n_buckets))
    for keys in key_blocks:
        buckets, signs = _buckets_and_signs(keys, n_buckets)
        sums += np.bincount(buckets, signs, n_buckets)
        counts += np.bincount(buckets, minlength=n_buckets)
    return Sketch(sums=np.where(counts >= _MIN_ROWS_PER_BUCKET, sums, 0).astype(int).tolist())


def clear_share(sketches: Iterable[Sketch], keys: Keys) -> float:
    """Estimate the share of some rows that were sketched. It is 0 unless it is clearly large.

    A row's sign times its bucket's sum is 1 on average if the row was sketched, and otherwise 0.
    """
    distinct = np.unique(keys)
    products = np.zeros(len(distinct))
    for sketch in sketches:
        buckets, signs = _buckets_and_signs(distinct, len(sketch.sums))
        products += signs * np.take(sketch.sums, buckets)

    share, standard_error = products.mean(), math.sqrt(products @ products) / len(products)
    is_clear = share > max(_MIN_SHARE + 2 * standard_error, 3 * standard_error)
    return min(float(share), 1.0) if is_clear else 0.0


def _buckets_and_signs(keys: Keys, n_buckets: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    buckets = (keys % np.uint64(n_buckets)).astype(np.intp)
    return buckets, 2.0 * (keys >> np.uint64(63)) - 1
