"""A head's last layer, and the way from its logits to the user's units."""

import math
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from hparam.schema.schema import Head, Mask
from hparam.schema.statistics import HeadStatistics

# Finite, unlike -inf, so that a row with no legal class gives no NaN.
ILLEGAL_LOGIT = -1e9
_LEAST_PRIOR = 1e-4


class HeadLayer(keras.Layer):  # type: ignore[misc]
    """Gives flat logits, and starts out as the best constant prediction whatever comes in."""

    def __init__(self, head: Head, statistics: HeadStatistics) -> None:
        super().__init__()
        prior = np.clip(statistics.mean, _LEAST_PRIOR, 1 - _LEAST_PRIOR)
        if head.kind == "regression":
            logits = np.zeros_like(prior)
        else:
            logits = np.log(prior if head.has_class_axis else prior / (1 - prior))

        self._n_outputs = len(logits)
        constant = keras.initializers.Constant(logits.astype(np.float32))
        self._bias = self.add_weight((self._n_outputs,), constant)

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self._n_outputs)


class RowHead(HeadLayer):
    """Reads (members * rows, width). Members train apart, and are averaged to predict."""

    def __init__(self, head: Head, statistics: HeadStatistics, n_members: int) -> None:
        super().__init__(head, statistics)
        self._n_members = n_members

    def build(self, input_shape: tuple[int, int]) -> None:
        members = (self._n_members,) if self._n_members > 1 else ()
        self._kernel = self.add_weight((*members, input_shape[1], self._n_outputs), "zeros")

    def call(self, hidden: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self._n_members == 1:
            return tf.nn.bias_add(hidden @ self._kernel.value, self._bias.value)

        each = tf.reshape(hidden, [self._n_members, -1, hidden.shape[1]]) @ self._kernel.value
        logits = tf.reshape(each, [-1, self._n_outputs]) if training else tf.reduce_mean(each, 0)
        return tf.nn.bias_add(logits, self._bias.value)


class ItemHead(HeadLayer):
    """Reads tokens, (width, rows, items), with the same weights for every item."""

    def build(self, input_shape: tuple[int, int, int]) -> None:
        width, _, n_items = input_shape
        self._kernel = self.add_weight((self._n_outputs // n_items, width), "zeros")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        outputs = self._kernel.value @ tf.reshape(tokens, [tokens.shape[0], -1])
        logits = tf.reshape(tf.transpose(outputs), [-1, self._n_outputs])
        return tf.nn.bias_add(logits, self._bias.value)


def flat_mask(head: Head, mask: Mask, rows: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """Return bool (rows, elements), or (rows, elements, classes) for a mask on the classes."""
    keep = tf.cast(mask.select(rows), tf.bool)
    if mask.on_classes:
        return tf.reshape(keep, [-1, head.n_elements, head.n_classes])

    n_masked = math.prod(keep.shape[1:])
    keep = tf.reshape(keep, [-1, n_masked])
    return keep if n_masked == head.n_elements else tf.repeat(keep, head.n_elements // n_masked, 1)


def class_logits(head: Head, logits: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    """Return (rows, elements, classes), ready for a softmax."""
    logits = tf.reshape(logits, [-1, head.n_elements, head.n_classes])
    return logits if legal is None else tf.where(legal, logits, ILLEGAL_LOGIT)


def decode(
    head: Head, statistics: HeadStatistics, logits: tf.Tensor, rows: Mapping[str, tf.Tensor]
) -> tf.Tensor:
    """Return (rows, *output_shape) in the user's units: 0 wherever a mask among `rows` says so."""
    mask = head.mask if head.mask and head.mask.array in rows else None
    keep = flat_mask(head, mask, rows) if mask else None
    on_classes = mask is not None and mask.on_classes

    if head.has_class_axis:
        outputs = tf.nn.softmax(class_logits(head, logits, keep if on_classes else None))
        keep = keep if keep is None or on_classes else keep[:, :, None]
    elif head.kind == "regression":
        outputs = logits * tf.constant(statistics.spread, tf.float32) + tf.constant(
            statistics.mean, tf.float32
        )
        outputs = {None: tf.identity, "log": tf.exp, "asinh": _sinh}[head.transform](outputs)
    else:
        outputs = tf.sigmoid(logits)

    if keep is not None:
        outputs = tf.where(keep, outputs, 0.0)
    return tf.reshape(outputs, [-1, *head.output_shape])


def _sinh(x: tf.Tensor) -> tf.Tensor:
    """LiteRT has none of its own. Unlike a difference of exponentials, this is exact near 0."""
    return tf.tanh(x) * (tf.exp(x) + tf.exp(-x)) / 2
