"""Each head's loss in the graph: targets made ready once per block, then scored per batch."""

from typing import NamedTuple

import tensorflow as tf

from hparam.base.errors import HparamError
from hparam.models.heads import class_logits, flat_mask
from hparam.models.network import Tensors
from hparam.schema.schema import COUNTS, Head, Schema
from hparam.schema.statistics import HeadStatistics
from hparam.settings.functions import Function


class Targets(NamedTuple):
    """Finite throughout: whatever lay under a mask has been replaced."""

    values: tf.Tensor
    """(rows, elements), or (rows, elements, classes) for a distribution."""
    weights: tf.Tensor
    """(rows, elements), 0 where an element does not count."""
    legal: tf.Tensor | None
    """(rows, elements, classes), if the head has a mask on its classes."""


def make_targets(schema: Schema, head: Head, statistics: HeadStatistics, rows: Tensors) -> Targets:
    is_soft = head.kind == "distribution"
    shape = [-1, head.n_elements, *([head.n_classes] if is_soft else [])]
    values = tf.reshape(tf.cast(rows[head.array], tf.float32), shape)
    weights = tf.ones(tf.shape(values)[:2])
    if schema.row_weights:
        weights *= tf.reshape(tf.cast(rows[schema.row_weights], tf.float32), [-1, 1])
    if COUNTS in rows:
        weights *= rows[COUNTS][:, None]

    legal = None
    if head.mask and head.mask.on_classes:
        legal = flat_mask(head, head.mask, rows)
        weights = tf.where(tf.reduce_any(legal, axis=-1), weights, 0.0)
        values = tf.where(legal, values, 0.0) if is_soft else values
    elif head.mask:
        weights = tf.where(flat_mask(head, head.mask, rows), weights, 0.0)

    totals = tf.reduce_sum(values, axis=-1) if is_soft else values
    if schema.arrays[head.array].missing:
        weights = tf.where(tf.math.is_nan(totals), 0.0, weights)

    if is_soft:
        values /= totals[:, :, None]
    elif head.kind == "regression":
        values = {None: tf.identity, "log": tf.math.log, "asinh": tf.asinh}[head.transform](values)
        values = (values - tf.constant(statistics.mean, tf.float32)) / tf.constant(
            statistics.spread, tf.float32
        )

    counts = weights > 0
    return Targets(tf.where(counts[:, :, None] if is_soft else counts, values, 0.0), weights, legal)


def custom_losses(loss: Function, head: Head, logits: tf.Tensor, targets: Targets) -> tf.Tensor:
    """Return (rows, elements) from the user's function, which sees the head's own shapes."""
    if head.has_class_axis:
        logits = class_logits(head, logits, targets.legal)
    values = tf.cast(targets.values, tf.int32) if head.kind == "classes" else targets.values
    target_shape = head.output_shape if head.kind == "distribution" else head.shape

    losses = loss(
        tf.reshape(values, [-1, *target_shape]), tf.reshape(logits, [-1, *head.output_shape])
    )
    if not losses.shape.is_compatible_with([None, *head.shape]):
        raise HparamError(
            f"code.losses gave shape {losses.shape} for the target {head.array!r}, but one loss "
            f"for each element is {(None, *head.shape)}. Leave the averaging to hparam."
        )
    return tf.reshape(losses, [-1, head.n_elements])


def element_losses(head: Head, logits: tf.Tensor, targets: Targets) -> tf.Tensor:
    """Return (rows, elements), before any weighting."""
    values = targets.values
    match head.kind:
        case "regression":
            return tf.square(logits - values)
        case "probability":
            return tf.square(tf.sigmoid(logits) - values)
        case "binary":
            return tf.nn.softplus(logits) - logits * values
        case "classes":
            return tf.nn.sparse_softmax_cross_entropy_with_logits(
                tf.cast(values, tf.int32), class_logits(head, logits, targets.legal)
            )
        case "distribution":
            log_predicted = tf.nn.log_softmax(class_logits(head, logits, targets.legal))
            return tf.reduce_sum(tf.math.xlogy(values, values) - values * log_predicted, axis=-1)
