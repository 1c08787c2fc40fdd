"""Target encoding: a category is read as how many training rows have it, and their mean target.

An embedding of thousands of rare categories overfits within an epoch. These totals do not, since
each fold counts only the rows that it learns, and a training row leaves itself out.

An export holds one table for all its folds, and in it only the totals that reveal no row.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from hparam.models.encoders import Parts, gather, last_at_most
from hparam.models.layers import per_fold
from hparam.profiling.disclosure import safe_keys
from hparam.schema.kinds import Scale, Tensor
from hparam.schema.schema import Schema
from hparam.schema.statistics import Crosses, Statistics
from hparam.space.architecture import Architecture

_PRIOR_ROWS = 3.0  # A mean is shrunk as if this many more rows had the overall mean.
_LOG_COUNT_SCALE = 1 / 3

Blocks = Iterable[tuple[Mapping[str, Parts], NDArray[Any] | None]]


def encode_crosses(name: str, architecture: Architecture, rows: Mapping[str, Tensor]) -> Parts:
    """Return `slots`, each pair's place among the keys, and `own`, what a row adds to their totals.

    `own` is 0 unless `rows` has the target, as only training rows do.
    """
    crosses = architecture.statistics.crosses[name]
    firsts, seconds, starts, strides = np.array(crosses.pairs, np.int32).T
    codes = ops.cast(rows[name], "int32")
    wanted = gather(codes, firsts, 1) * strides + gather(codes, seconds, 1) - np.negative(starts)

    size = 1 << (len(crosses.keys) - 1).bit_length()
    keys = np.full(size, np.iinfo(np.int32).max, np.int32)
    keys[: len(crosses.keys)] = crosses.keys
    slots = last_at_most(keys, wanted, ops.zeros_like(wanted), size)
    slots *= ops.cast(ops.equal(gather(keys, slots), wanted), "int32")

    zeros = ops.zeros_like(codes[:, :1], "float32")
    own = _own_totals(architecture.schema, architecture.statistics, rows)
    return {"slots": slots, "own": ops.concatenate([zeros, zeros], 1) if own is None else own}


def _own_totals(schema: Schema, statistics: Statistics, rows: Mapping[str, Tensor]) -> Tensor:
    """Return each row's standardised target and a count of 1. Both are 0 if it does not count."""
    name = str(schema.encoded_head)
    head, prior = schema.heads[name], statistics.heads[name]
    if head.array not in rows or head.array in schema.served_arrays:
        return None

    raw = tf.reshape(tf.cast(rows[head.array], schema.arrays[head.array].float_type), [-1, 1])
    targets = head.rules.encode_targets(tf, head, Scale(prior.mean, prior.spread), raw)
    if not head.rules.has_units:
        (mean,) = prior.mean
        targets = (targets - mean) / math.sqrt(max(mean * (1 - mean), 1e-4))

    counts = tf.math.is_finite(targets)
    if schema.row_weights:
        counts &= tf.reshape(tf.cast(rows[schema.row_weights], tf.bool), [-1, 1])
    return tf.concat([tf.where(counts, targets, 0.0), tf.cast(counts, tf.float32)], 1)


def features_of(totals: Any) -> Any:
    """Turn (..., 2) sums and counts into shrunk means and log counts."""
    sums, counts = totals[..., :1], ops.maximum(totals[..., 1:], 0.0)
    return ops.concatenate(
        [sums / (counts + _PRIOR_ROWS), ops.log(1 + counts) * _LOG_COUNT_SCALE], -1
    )


class TargetEncoding(keras.Layer):  # type: ignore[misc]
    """Reads the `slots` and `own` of one input, and gives (folds * rows, 2 * pairs)."""

    def __init__(self, input_name: str, crosses: Crosses, n_folds: int) -> None:
        super().__init__()
        self._input_name, self._crosses, self._n_folds = input_name, crosses, n_folds
        shape = per_fold((len(crosses.keys), 2), n_folds)
        self.totals = self.add_weight(shape, "zeros", trainable=False)

    def count(self, blocks: Blocks) -> None:
        """Set the totals from encoded training rows, each block with its rows' folds."""
        slots, own, codes, folds = _counted_rows(self._input_name, blocks)
        n_keys = len(self._crosses.keys)
        places = (folds[:, None] * n_keys + slots).ravel()
        n_places, n_pairs = self._n_folds * n_keys, slots.shape[1]
        sums = [np.bincount(places, values.repeat(n_pairs), n_places) for values in own.T]
        by_fold = np.stack(sums, axis=-1).reshape(-1, n_keys, 2)

        totals = by_fold.sum(axis=0) - by_fold if self._n_folds > 1 else by_fold
        totals[:, ~safe_keys(self._crosses, slots, codes)] = 0
        self.totals.assign(totals.reshape(self.totals.shape))

    @contextmanager
    def pooled(self) -> Iterator[None]:
        """Give every fold the totals of all the rows, until the `with` block ends.

        The difference of two folds' own totals would be of very few rows.
        """
        own = self.totals.numpy()
        if self._n_folds > 1:  # Each row is in the totals of all the folds but one.
            self.totals.assign(np.broadcast_to(own.sum(axis=0) / (self._n_folds - 1), own.shape))
        try:
            yield
        finally:
            self.totals.assign(own)

    def compute_output_shape(self, shapes: list[tuple[int, int]]) -> tuple[int | None, int]:
        return (None, 2 * shapes[0][1])

    def call(self, inputs: list[tf.Tensor], training: bool = False) -> tf.Tensor:
        slots, own = inputs
        totals = tf.gather(self.totals.value, slots, axis=self.totals.ndim - 2)
        # Like a new row, a learnt one reads a total only if enough other rows are in it.
        counts, min_rows = totals[..., 1:], self._crosses.min_rows
        if self._n_folds > 1:  # Totals that are `pooled` add up to more, so all of them pass.
            is_read = tf.reduce_sum(counts, axis=0) > min_rows * (self._n_folds - 1)
        else:
            is_read = counts - own[:, None, 1:] >= min_rows

        if training:
            totals -= own[:, None]
        totals *= tf.cast(is_read, tf.float32)
        return tf.reshape(features_of(totals), [-1, 2 * slots.shape[1]])


def _counted_rows(name: str, blocks: Blocks) -> list[NDArray[Any]]:
    """Return the slots, own totals, codes and fold of each row that has a target and a weight."""
    found = []
    for encoded, folds in blocks:
        slots, own, codes = (np.asarray(encoded[name][x]) for x in ("slots", "own", "values"))
        folds = np.zeros(len(slots), np.int32) if folds is None else folds
        found.append([each[own[:, 1] > 0] for each in (slots, own, codes, folds)])
    return [np.concatenate(each) for each in zip(*found, strict=True)]
