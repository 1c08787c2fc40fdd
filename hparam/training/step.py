"""The compiled inner loop: one call trains on every minibatch of a block.

TensorFlow flushes subnormal numbers to zero while it runs a graph. That matters here, since the
moments of a dead unit decay into that range, where arithmetic is many times slower.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from hparam.core.functions import Function
from hparam.core.tallies import Floats
from hparam.models.network import Network, Tensors, block_spec
from hparam.training.lazy import LazyTable
from hparam.training.losses import Targets, custom_losses, element_losses, make_targets
from hparam.training.optimizer import AveragingOptimizer

_STEPS_PER_ROUND = 8
"""Weight decay and the weight average catch up after this many steps, and at a block's end."""


@dataclass(frozen=True, slots=True)
class BlockReport:
    row_losses: Floats
    """(rows, heads): the weighted sum of each row's element losses, before its batch's update."""
    row_weights: Floats
    """(rows, heads)"""
    n_steps: int
    gradient_norm_sum: float


class Step:
    """Traced once. The batch size, the rate and the loss weights are run-time values.

    With `xla`, each batch is one fused program, which is compiled anew for each size of batch.
    """

    def __init__(
        self,
        network: Network,
        optimizer: AveragingOptimizer,
        tables: list[LazyTable],
        losses: Mapping[str, Function],
        *,
        xla: bool = False,
    ) -> None:
        self._network = network
        self._optimizer = optimizer
        self._tables = tables
        schema = network.schema
        self._losses = [
            partial(custom_losses, losses[name], head)
            if name in losses
            else partial(element_losses, head)
            for name, head in schema.heads.items()
        ]
        self._batch_step = self._train_batch
        if xla:
            self._batch_step = tf.function(self._train_batch, autograph=False, jit_compile=True)
        self._compiled = tf.function(self._train_block, autograph=False).get_concrete_function(
            block_spec(schema, schema.used_arrays),
            tf.TensorSpec([], tf.int32),
            tf.TensorSpec([], tf.float32),
            [tf.TensorSpec([], tf.float32) for _ in schema.heads],
        )

    def __call__(
        self, block: Tensors, batch_size: int, learning_rate: float, loss_weights: list[float]
    ) -> BlockReport:
        # Dividing by a batch's expected weight, not its own, lets every element count the same
        # whichever batch it falls in, and a fully masked batch simply has no gradient.
        heads = self._network.statistics.heads.values()
        expected_weights = batch_size * np.array([head.weight_per_row for head in heads])

        losses, weights, n_steps, norm_sum = self._compiled(
            block,
            tf.constant(batch_size, tf.int32),
            tf.constant(learning_rate, tf.float32),
            [tf.constant(factor, tf.float32) for factor in loss_weights / expected_weights],
        )
        return BlockReport(
            np.asarray(losses, np.float64),
            np.asarray(weights, np.float64),
            int(n_steps),
            float(norm_sum),
        )

    def _train_block(
        self,
        block: Tensors,
        batch_size: tf.Tensor,
        learning_rate: tf.Tensor,
        factors: list[tf.Tensor],
    ) -> tuple[tf.Tensor, ...]:
        schema, statistics = self._network.schema, self._network.statistics
        encoded = self._network.encode(block)
        targets = [
            make_targets(schema, head, statistics.heads[name], block)
            for name, head in schema.heads.items()
        ]
        n_steps = (tf.shape(encoded[0])[0] + batch_size - 1) // batch_size

        def one_step(step: tf.Tensor, losses: tf.TensorArray, norm_sum: tf.Tensor) -> Any:
            rows = slice(step * batch_size, (step + 1) * batch_size)
            batch = tf.nest.map_structure(lambda x: x if x is None else x[rows], (encoded, targets))
            batch_losses, norm = self._batch_step(batch[0], batch[1], learning_rate, factors)
            return step + 1, losses.write(step, batch_losses), norm_sum + norm

        def one_round(step: tf.Tensor, *totals: Any) -> Any:
            end = tf.minimum(step + _STEPS_PER_ROUND, n_steps)
            state = _repeat(one_step, (step, *totals), until=end)
            self._optimizer.settle(end - step, learning_rate)
            return state

        no_losses = tf.TensorArray(
            tf.float32, n_steps, infer_shape=False, element_shape=[None, len(targets)]
        )
        _, losses, norm_sum = _repeat(one_round, (0, no_losses, 0.0), until=n_steps)
        weights = tf.stack([tf.reduce_sum(head.weights, axis=1) for head in targets], axis=1)
        return losses.concat(), weights, n_steps, norm_sum

    def _train_batch(
        self,
        encoded: list[tf.Tensor],
        targets: list[Targets],
        learning_rate: tf.Tensor,
        factors: list[tf.Tensor],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        network = self._network
        if network.n_members > 1:
            targets = tf.nest.map_structure(partial(_tiled, n_copies=network.n_members), targets)
            factors = [factor / network.n_members for factor in factors]

        with tf.GradientTape() as tape:
            logits = network.logits(encoded, training=True)
            losses = [
                loss(*each) for loss, *each in zip(self._losses, logits, targets, strict=True)
            ]
            penalties = network.core.losses

        # These are the total's derivatives by the losses, so the total itself is never built.
        slopes = [head.weights * factor for head, factor in zip(targets, factors, strict=True)]
        gradients, by_table = tape.gradient(
            [*losses, *penalties],
            (self._optimizer.variables, [each.table for each in self._tables]),
            output_gradients=[*slopes, *map(tf.ones_like, penalties)],
            unconnected_gradients="zero",
        )
        for table, gradient in zip(self._tables, by_table, strict=True):
            table.apply(gradient, learning_rate)

        per_head = [
            tf.reduce_sum(loss * head.weights, axis=1, keepdims=True)
            for loss, head in zip(losses, targets, strict=True)
        ]
        row_losses = tf.concat(per_head, axis=1)
        if network.n_members > 1:
            by_member = tf.reshape(row_losses, [network.n_members, -1, len(targets)])
            row_losses = tf.reduce_mean(by_member, axis=0)
        return row_losses, self._optimizer.apply(gradients, learning_rate)


def _tiled(x: tf.Tensor | None, n_copies: int) -> tf.Tensor | None:
    return None if x is None else tf.tile(x, [n_copies] + [1] * (x.shape.rank - 1))


def _repeat(body: Callable[..., Any], state: tuple[Any, ...], until: tf.Tensor) -> Any:
    """Loop in the graph while the first part of the state, a step number, is below `until`."""
    return tf.while_loop(lambda step, *_: step < until, body, state, parallel_iterations=1)
