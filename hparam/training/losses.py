"""Each head's loss in the graph: targets made ready once per block, then scored per batch."""

from typing import NamedTuple

import tensorflow as tf

from hparam.base.errors import HparamError
from hparam.models.heads import flat_mask, shaped_logits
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
    is_soft = head.rules.has_soft_targets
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

    if schema.arrays[head.array].missing:
        totals = tf.reduce_sum(values, axis=-1) if is_soft else values
        weights = tf.where(tf.math.is_nan(totals), 0.0, weights)

    values = head.rules.encode_targets(tf, head, statistics, values)
    counts = weights > 0
    return Targets(tf.where(counts[:, :, None] if is_soft else counts, values, 0.0), weights, legal)


def custom_losses(loss: Function, head: Head, logits: tf.Tensor, targets: Targets) -> tf.Tensor:
    """Return (rows, elements) from the user's function, which sees the head's own shapes."""
    rules = head.rules
    logits = shaped_logits(head, logits, targets.legal)
    values = targets.values
    if rules.has_labels and rules.has_class_axis:  # Such labels index the logits.
        values = tf.cast(values, tf.int32)
    target_shape = head.output_shape if rules.has_soft_targets else head.shape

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
    return head.rules.loss(tf, shaped_logits(head, logits, targets.legal), targets.values)
