"""The compiled inner loop: one call trains on every minibatch of a block.

TensorFlow flushes subnormal numbers to zero while it runs a graph. That matters here, since the
moments of a dead unit decay into that range, where arithmetic is many times slower.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hparam.base.errors import HparamError
from hparam.models.heads import clipped_prior, flat_mask, shaped_logits
from hparam.models.network import Network, Tensors, tiled
from hparam.models.scales import HeadScales
from hparam.schema.kinds import KINDS, Floats, Scale
from hparam.schema.schema import COUNTS, FOLD, Head, Schema
from hparam.schema.statistics import HeadStatistics
from hparam.settings.functions import Function
from hparam.training.feed import block_spec
from hparam.training.optimizer import AveragingOptimizer, SparseAdagrad
from hparam.training.replicas import Replicas

_STEPS_PER_ROUND = 8
"""Weight decay and the weight average catch up after this many steps, and at a block's end."""
_TEMPERATURE = 2.0


@dataclass(frozen=True, slots=True)
class BlockReport:
    """The losses and gradient norms from training on one block."""

    row_losses: Floats
    """(rows, heads): the weighted sum of each row's element losses, before its batch's update."""
    row_weights: Floats
    """(rows, heads)"""
    n_steps: int
    gradient_norm_sum: float


class Targets(NamedTuple):
    """One head's targets, ready for its loss. All are finite: masked values are replaced by 0."""

    values: tf.Tensor
    """(rows, elements), or (rows, elements, classes) for a distribution."""
    weights: tf.Tensor
    """(rows, elements), 0 where an element does not count."""
    legal: tf.Tensor | None
    """(rows, elements, classes), if the head has a mask on its classes."""
    logits_scale: Scale | None = None
    """Puts the logits in the units of `values`, if theirs differ. Each part is (rows, elements)."""


class Batch(NamedTuple):
    """Some rows, ready to train on."""

    encoded: list[tf.Tensor]
    targets: list[Targets]
    folds: tf.Tensor | None
    """(rows,): the fold that must not learn each row."""


@dataclass(eq=False)
class Step:
    """Trains on a block. It is traced once: batch size, rate and loss weights are run-time values.

    With `xla`, each batch is one fused program, which is compiled again for each batch size.
    """

    network: Network
    is_student: bool
    """Whether its targets are a teacher's outputs."""
    optimizer: AveragingOptimizer
    tables: list[SparseAdagrad]
    user_losses: Mapping[str, Function]
    replicas: Replicas
    xla: bool

    def __post_init__(self) -> None:
        schema = self.network.schema.as_taught() if self.is_student else self.network.schema
        self._schema = schema
        self._batch_step = self._train_batch
        if self.xla:
            self._batch_step = tf.function(self._train_batch, autograph=False, jit_compile=True)
        self._compiled = tf.function(self._train_block, autograph=False).get_concrete_function(
            block_spec(schema, self.replicas, has_folds=self.network.n_folds > 1),
            tf.TensorSpec([], tf.int32),
            tf.TensorSpec([], tf.float32),
            [tf.TensorSpec([], tf.float32) for _ in schema.heads],
        )

    def __call__(
        self, block: Tensors, batch_size: int, learning_rate: float, loss_weights: list[float]
    ) -> BlockReport:
        # Losses are divided by a batch's expected weight, not its actual one. So an element counts
        # the same in any batch, and a fully masked batch has no gradient.
        heads = self.network.statistics.heads.values()
        expected_weights = batch_size * np.array([head.weight_per_row for head in heads])

        losses, weights, n_steps, norm_sum = self._compiled(
            block,
            tf.constant(batch_size // self.replicas.n_replicas, tf.int32),
            tf.constant(learning_rate, tf.float32),
            [tf.constant(factor, tf.float32) for factor in loss_weights / expected_weights],
        )
        by_row = [np.asarray(losses, np.float64), np.asarray(weights, np.float64)]
        if COUNTS in block:  # Interleave every process's rows, and drop those that are padding.
            by_process = self.replicas.gather([*by_row, block[COUNTS].numpy()])
            *padded, counts = (np.stack(each, axis=1) for each in zip(*by_process, strict=True))
            by_row = [each[counts > 0] for each in padded]
        return BlockReport(by_row[0], by_row[1], int(n_steps), float(norm_sum))

    def _train_block(
        self,
        block: Tensors,
        batch_size: tf.Tensor,
        learning_rate: tf.Tensor,
        factors: list[tf.Tensor],
    ) -> tuple[tf.Tensor, ...]:
        """Build the graph that loops over a block's batches. `batch_size` is per replica."""
        shares = [self._prepare(block, i) for i in range(len(self.replicas.local_devices))]
        n_heads = len(factors)
        n_steps = (tf.shape(shares[0].encoded[0])[0] + batch_size - 1) // batch_size

        def one_step(step: tf.Tensor, losses: tf.TensorArray, norm_sum: tf.Tensor) -> Any:
            rows = slice(step * batch_size, (step + 1) * batch_size)
            batches = tf.nest.map_structure(lambda x: x if x is None else x[rows], shares)
            arguments = [(batch, batch_size, learning_rate, factors) for batch in batches]
            results = self.replicas.on_each(self._batch_step, arguments)
            own_losses, norms = zip(*results, strict=True)
            return step + 1, losses.write(step, _interleaved(own_losses)), norm_sum + norms[0]

        def one_round(step: tf.Tensor, *totals: Any) -> Any:
            end = tf.minimum(step + _STEPS_PER_ROUND, n_steps)
            state = _repeat(one_step, (step, *totals), until=end)
            self.optimizer.decay_and_average(end - step, learning_rate)
            return state

        no_losses = tf.TensorArray(
            tf.float32, n_steps, infer_shape=False, element_shape=[None, n_heads]
        )
        _, losses, norm_sum = _repeat(one_round, (0, no_losses, 0.0), until=n_steps)
        weights = [
            tf.stack([tf.reduce_sum(head.weights, axis=1) for head in share.targets], axis=1)
            for share in shares
        ]
        return losses.concat(), _interleaved(weights), n_steps, norm_sum

    def _prepare(self, block: Tensors, index: int) -> Batch:
        """Encode one device's share of a block, and prepare its targets. This needs no weights."""
        schema, statistics = self._schema, self.network.statistics
        devices = self.replicas.local_devices
        if len(devices) > 1:
            block = {name: values[index :: len(devices)] for name, values in block.items()}
        with tf.device(devices[index]):
            targets = []
            for name, scales in self.network.blueprint.scales(block).items():
                if name in self.user_losses:
                    scales = scales._replace(loss=scales.standard)
                head, own = schema.heads[name], statistics.heads[name]
                targets.append(_make_targets(schema, head, own, scales, block))
            folds = tf.cast(block[FOLD], tf.int64) if FOLD in block else None
            return Batch(self.network.encode(block), targets, folds)

    def _train_batch(
        self,
        batch: Batch,
        batch_size: tf.Tensor,
        learning_rate: tf.Tensor,
        factors: list[tf.Tensor],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Update the weights. Return the (rows, heads) losses, and the gradients' norm."""
        network = self.network
        encoded, targets = batch.encoded, _for_each_copy(batch, network)

        logits = network.logits(encoded, training=True)
        losses = [
            self._element_losses(*each)
            for each in zip(network.schema.heads, logits, targets, strict=True)
        ]
        penalties = [each / self.replicas.n_replicas for each in network.penalties]

        # The gradient of the total loss with respect to each loss. The total is never computed.
        upstream = [head.weights * factor for head, factor in zip(targets, factors, strict=True)]
        gradients, by_table = _gradients(
            [*losses, *penalties],
            [*upstream, *map(tf.ones_like, penalties)],
            (self.optimizer.variables, [each.table for each in self.tables]),
        )
        gradients = self.replicas.summed([tf.convert_to_tensor(each) for each in gradients])
        for table, gradient in zip(self.tables, by_table, strict=True):
            n_rows = tf.shape(encoded[0])[0]
            table.apply(self.replicas.pooled(gradient, n_rows, batch_size), learning_rate)

        per_head = [
            tf.reduce_sum(loss * head.weights, axis=1, keepdims=True)
            for loss, head in zip(losses, targets, strict=True)
        ]
        row_losses = tf.concat(per_head, axis=1)
        n_copies = network.n_folds * network.n_members
        if n_copies > 1:
            by_copy = tf.reshape(row_losses, [n_copies, -1, len(targets)])
            row_losses = tf.reduce_sum(by_copy, axis=0) / network.n_folds
        return row_losses, self.optimizer.apply(gradients, learning_rate)

    def _element_losses(self, name: str, logits: tf.Tensor, targets: Targets) -> tf.Tensor:
        """Return one head's unweighted losses, (rows, elements)."""
        blueprint = self.network.blueprint
        head, smoothing = self._schema.heads[name], blueprint.params.label_smoothing
        logits = shaped_logits(head, logits, targets.legal)
        if scale := targets.logits_scale:
            logits = logits * scale.spread + scale.mean
        if name in self.user_losses:
            return _user_losses(head, self.user_losses[name], logits, targets.values)
        if self.is_student and head.rules.has_classes:
            return _imitation_losses(head, logits, targets.values)

        losses = head.rules.loss(tf, logits, targets.values)
        if smoothing and head.rules.has_labels:
            prior = clipped_prior(head, blueprint.statistics.heads[name])
            return losses + smoothing * (_prior_losses(head, prior, logits, targets.legal) - losses)
        return losses


def _gradients(losses: list[tf.Tensor], upstream: list[tf.Tensor], variables: Any) -> Any:
    """Return the gradients of nested variables, with the same last bits on every run.

    TensorFlow starts a sum of three or more terms from whichever one's memory is free, and that
    depends on how busy the machine is. So terms are added in pairs. The single-threaded executor
    would fix the order too, but it runs a loop without oneDNN's kernels, at half the speed.
    """
    flat = tf.gradients(
        losses,
        tf.nest.flatten(variables),
        upstream,
        aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE,
        unconnected_gradients="zero",
    )
    return tf.nest.pack_sequence_as(variables, flat)


def _for_each_copy(batch: Batch, network: Network) -> list[Targets]:
    """Repeat the targets for each fold and member. A fold's own rows get no weight in it.

    The weights are scaled so that each fold's loss is that of a single model on a whole batch.
    """
    n_folds, n_members = network.n_folds, network.n_members
    if n_folds * n_members == 1:
        return batch.targets

    shares = 1 / n_members
    if batch.folds is not None:
        own_folds = np.repeat(np.arange(n_folds, dtype=np.int64), n_members)[:, None]
        is_learnt = tf.cast(tf.not_equal(own_folds, batch.folds), tf.float32)
        shares = tf.reshape(is_learnt, [-1, 1]) * (shares * n_folds / (n_folds - 1))

    repeated = tf.nest.map_structure(
        lambda x: x if x is None else tiled(x, n_folds * n_members), batch.targets
    )
    return [head._replace(weights=head.weights * shares) for head in repeated]


def _make_targets(
    schema: Schema, head: Head, statistics: HeadStatistics, scales: HeadScales, rows: Tensors
) -> Targets:
    is_soft = head.rules.has_soft_targets
    class_axis = [head.n_classes] if is_soft else []
    values = tf.reshape(rows[head.array], [-1, head.n_elements, *class_axis])
    values = scales.centring.centred(values) if scales.centring else tf.cast(values, tf.float32)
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

    if head.class_weights:
        labels = tf.cast(tf.where(weights > 0, values, 0.0), tf.int32)
        weights *= tf.gather(statistics.class_weights, labels)

    values = head.rules.encode_targets(tf, head, scales.loss, values)
    used = weights > 0
    values = tf.where(used[:, :, None] if is_soft else used, values, 0.0)
    if scales.logits is scales.loss:
        return Targets(values, weights, legal)

    offsets = (scales.logits.mean - scales.loss.mean) / scales.loss.spread
    factors = scales.logits.spread / scales.loss.spread
    scale = Scale(tf.where(used, offsets, 0.0), tf.where(used, factors, 0.0))
    return Targets(values, weights, legal, scale)


def _user_losses(
    head: Head, user_loss: Function, logits: tf.Tensor, values: tf.Tensor
) -> tf.Tensor:
    """Return (rows, elements) from a user's loss, which sees the head's own shapes."""
    rules = head.rules
    if rules.has_labels and rules.has_class_axis:  # Such labels index the logits.
        values = tf.cast(values, tf.int32)
    target_shape = head.output_shape if rules.has_soft_targets else head.shape

    losses = user_loss(
        tf.reshape(values, [-1, *target_shape]), tf.reshape(logits, [-1, *head.output_shape])
    )
    if not losses.shape.is_compatible_with([None, *head.shape]):
        raise HparamError(
            f"code.losses gave shape {losses.shape} for the target {head.array!r}, but one loss "
            f"for each element is {(None, *head.shape)}. Leave the averaging to hparam."
        )
    return tf.reshape(losses, [-1, head.n_elements])


def _imitation_losses(head: Head, logits: tf.Tensor, taught: tf.Tensor) -> tf.Tensor:
    """Return the divergence from a teacher's probabilities, with both made less sure.

    A student then also learns how unlikely the unlikely classes are, by which rare ones are ranked.
    """
    if not head.rules.has_class_axis:
        logits = tf.stack([tf.zeros_like(logits), logits], axis=-1)
        taught = tf.stack([tf.maximum(1 - taught, 0.0), taught], axis=-1)
    soft = taught ** (1 / _TEMPERATURE)
    soft = tf.math.divide_no_nan(soft, tf.reduce_sum(soft, axis=-1, keepdims=True))
    return _TEMPERATURE**2 * KINDS["distribution"].loss(tf, logits / _TEMPERATURE, soft)


def _prior_losses(
    head: Head, prior: Floats, logits: tf.Tensor, legal: tf.Tensor | None
) -> tf.Tensor:
    """Return the cross-entropy with the legal classes' shares in training.

    Labels are smoothed towards those. Towards equal shares, a rare class would become too likely.
    """
    shares = prior.reshape(logits.shape[1:]).astype(np.float32)
    if not head.rules.has_class_axis:
        return head.rules.loss(tf, logits, shares)
    if legal is not None:
        shares = tf.where(legal, shares, 0.0)
    shares = tf.math.divide_no_nan(shares, tf.reduce_sum(shares, axis=-1, keepdims=True))
    return -tf.reduce_sum(shares * tf.nn.log_softmax(logits), axis=-1)


def _interleaved(shares: Sequence[tf.Tensor]) -> tf.Tensor:
    """Put the devices' (rows, heads) back in the block's order of rows."""
    if len(shares) == 1:
        return shares[0]
    return tf.reshape(tf.stack(shares, axis=1), [-1, shares[0].shape[1]])


def _repeat(body: Callable[..., Any], state: tuple[Any, ...], until: tf.Tensor) -> Any:
    """Loop in the graph while the first part of the state, a step number, is below `until`."""
    return tf.while_loop(lambda step, *_: step < until, body, state, parallel_iterations=1)
