"""Each head's last layer, and the decoder that turns its logits into the user's units."""

import math
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from hparam.models.layers import per_fold, product
from hparam.models.scales import HeadScales
from hparam.schema.kinds import Floats, Tensor
from hparam.schema.schema import Head, Mask
from hparam.schema.statistics import HeadStatistics

# Finite, unlike -inf, so that a row with no legal class gives no NaN.
_ILLEGAL_LOGIT = -1e9
_MIN_PRIOR = 1e-4


def clipped_prior(head: Head, statistics: HeadStatistics) -> Floats:
    """Return one row's mean targets as the loss weighs them, kept away from 0 and from 1."""
    return np.clip(statistics.prior(head), _MIN_PRIOR, 1 - _MIN_PRIOR)


class HeadLayer(keras.Layer):  # type: ignore[misc]
    """Outputs flat logits. Before training, it predicts the best constant for any input."""

    def __init__(self, head: Head, statistics: HeadStatistics, n_folds: int = 1) -> None:
        super().__init__(autocast=False)
        logits = head.rules.prior_logits(clipped_prior(head, statistics).ravel())

        self._n_outputs = len(logits)
        constant = keras.initializers.Constant(np.tile(logits, n_folds).astype(np.float32))
        self._bias = self.add_weight((n_folds * self._n_outputs,), constant)

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self._n_outputs)


class RowHead(HeadLayer):
    """Reads (folds * members * rows, width). Members train apart, and are averaged to predict."""

    def __init__(
        self, head: Head, statistics: HeadStatistics, n_members: int, n_folds: int = 1
    ) -> None:
        super().__init__(head, statistics, n_folds)
        self._n_members, self._n_folds = n_members, n_folds

    def build(self, input_shape: tuple[int, int]) -> None:
        members = (self._n_members,) if self._n_members > 1 else ()
        shape = (*members, input_shape[1], self._n_outputs)
        self._kernel = self.add_weight(per_fold(shape, self._n_folds), "zeros")

    def call(self, hidden: tf.Tensor, training: bool = False) -> tf.Tensor:
        n_folds, n_members, width = self._n_folds, self._n_members, hidden.shape[1]
        kernels = tf.reshape(self._kernel.value, [n_folds * n_members, width, -1])
        logits = tf.reshape(hidden, [n_folds * n_members, -1, width]) @ kernels
        if n_members > 1 and not training:
            logits = tf.reduce_mean(tf.reshape(logits, [n_folds, n_members, -1]), 1)

        by_fold = tf.reshape(logits, [n_folds, -1, self._n_outputs])
        biases = tf.reshape(self._bias.value, [n_folds, 1, -1])
        return tf.reshape(by_fold + biases, [-1, self._n_outputs])


class ItemHead(HeadLayer):
    """Reads tokens, (width, rows, items), with the same weights for every item."""

    def build(self, input_shape: tuple[int, int, int]) -> None:
        width, _, n_items = input_shape
        self._kernel = self.add_weight((self._n_outputs // n_items, width), "zeros")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        kernel = tf.cast(self._kernel.value, tokens.dtype)
        outputs = tf.cast(product(kernel, tf.reshape(tokens, [tokens.shape[0], -1])), tf.float32)
        logits = tf.reshape(tf.transpose(outputs), [-1, self._n_outputs])
        return tf.nn.bias_add(logits, self._bias.value)


def decode(head: Head, logits: Tensor, scales: HeadScales, rows: Mapping[str, Tensor]) -> Tensor:
    """Turn a head's flat logits into (rows, *output_shape), in the user's units.

    An output is 0 wherever a mask in `rows` excludes it.
    """
    keep = legal = None
    if head.mask and head.mask.array in rows:
        keep = flat_mask(head, head.mask, rows)
        if head.mask.on_classes:
            legal = keep
        elif head.rules.has_class_axis:
            keep = keep[:, :, None]

    outputs = head.rules.decode(ops, head, scales.logits, shaped_logits(head, logits, legal))
    if scales.zero_below is not None:
        outputs = ops.where(outputs < scales.zero_below, 0.0, outputs)
    if keep is not None:
        outputs = ops.where(keep, outputs, 0.0)
    if centring := scales.centring:
        is_kept = ops.ones_like(outputs) if keep is None else ops.cast(keep, "float32")
        outputs = centring.restored(outputs, is_kept)
    return ops.reshape(outputs, [-1, *head.output_shape])


def flat_mask(head: Head, mask: Mask, rows: Mapping[str, Tensor]) -> Tensor:
    """Return bool (rows, elements), or (rows, elements, classes) for a mask on the classes."""
    keep = ops.cast(mask.select(rows), "bool")
    if mask.on_classes:
        return ops.reshape(keep, [-1, head.n_elements, head.n_classes])

    n_masked = math.prod(keep.shape[1:])
    keep = ops.reshape(keep, [-1, n_masked])
    return keep if n_masked == head.n_elements else ops.repeat(keep, head.n_elements // n_masked, 1)


def shaped_logits(head: Head, logits: Tensor, legal: Tensor | None) -> Tensor:
    """Give flat logits the head's class axis, if it has one, and mask the illegal classes."""
    if not head.rules.has_class_axis:
        return logits
    logits = ops.reshape(logits, [-1, head.n_elements, head.n_classes])
    return logits if legal is None else ops.where(legal, logits, _ILLEGAL_LOGIT)
