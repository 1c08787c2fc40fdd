"""A head's last layer, and the way from its logits to the user's units."""

import math
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from hparam.core.schema import Head, Mask
from hparam.core.statistics import HeadStatistics

# Finite, unlike -inf, so that a row with no legal class gives no NaN.
_ILLEGAL_LOGIT = -1e9
_LEAST_PRIOR = 1e-4


def head_layer(head: Head, statistics: HeadStatistics) -> keras.Layer:
    """Return a layer with flat logits that starts out as the best constant prediction."""
    prior = np.clip(statistics.mean, _LEAST_PRIOR, 1 - _LEAST_PRIOR)
    if head.kind == "regression":
        bias = np.zeros_like(prior)
    elif head.has_class_axis:
        bias = np.log(prior)
    else:
        bias = np.log(prior / (1 - prior))

    return keras.layers.Dense(
        math.prod(head.output_shape),
        kernel_initializer="zeros",
        bias_initializer=keras.initializers.Constant(bias.astype(np.float32)),
    )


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
    return logits if legal is None else tf.where(legal, logits, _ILLEGAL_LOGIT)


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
        outputs = {None: tf.identity, "log": tf.exp, "asinh": tf.sinh}[head.transform](outputs)
    else:
        outputs = tf.sigmoid(logits)

    if keep is not None:
        outputs = tf.where(keep, outputs, 0.0)
    return tf.reshape(outputs, [-1, *head.output_shape])
