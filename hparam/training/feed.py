"""Moves shuffled blocks from the memmaps to the step, one block ahead of it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from hparam.data.shuffle import BUFFER_BYTES, shuffled_blocks, take_share
from hparam.data.split import Split
from hparam.models.network import Tensors, block_spec
from hparam.policy.schedule import SchedulePlan
from hparam.schema.schema import Rows, Schema
from hparam.settings.functions import Function
from hparam.training.augment import augmented
from hparam.training.replicas import Replicas


def feed(
    split: Split,
    schema: Schema,
    plan: SchedulePlan,
    *,
    seed: int,
    fits_in_memory: bool,
    augment: Function | None = None,
    start: int = 0,
    origin: int = 0,
    replicas: Replicas | None = None,
) -> Iterator[Tensors]:
    """Yield blocks from row `start` on. They end where an evaluation is due, whatever the batch.

    `origin` is how many rows had been trained when `split` took over from other data.
    """
    replicas = replicas or Replicas()
    is_shared = replicas.n_replicas > 1
    share = partial(
        take_share,
        rank=replicas.rank,
        n_processes=replicas.n_processes,
        n_replicas=replicas.n_replicas,
    )

    # Whole batches of the largest size are whole batches of every size that doubles up to it.
    block_rows = plan.max_batch_size * max(split.block_rows // plan.max_batch_size, 1)
    blocks = shuffled_blocks(
        split,
        seed=seed + origin,
        block_rows=block_rows,
        next_pause=lambda n_rows: plan.next_evaluation(origin + n_rows) - origin,
        buffer_bytes=None if fits_in_memory else BUFFER_BYTES,
        start=start - origin,
        take=share if is_shared else Split.take,
    )
    if augment:
        own_seed = seed + replicas.rank
        blocks = augmented(
            blocks, augment, seed=own_seed, batch_size=plan.batch_size, rows_seen=start
        )
    return _prefetched(blocks, block_spec(schema, schema.used_arrays, is_padded=is_shared))


def _prefetched(blocks: Iterator[Rows], specs: dict[str, tf.TensorSpec]) -> Iterator[Tensors]:
    faults: list[Exception] = []

    def next_arrays() -> list[NDArray[Any]]:
        try:
            block = next(blocks)
        except Exception as fault:
            faults.append(fault)
            raise
        return [block[name] for name in specs]

    def next_block(_: tf.Tensor) -> Tensors:
        tensors = tf.numpy_function(next_arrays, [], [spec.dtype for spec in specs.values()])
        return {
            name: tf.ensure_shape(tensor, spec.shape)
            for (name, spec), tensor in zip(specs.items(), tensors, strict=True)
        }

    # Not `from_generator`: it has glibc map every buffer over 128 kB afresh from then on, in the
    # whole process, which more than halves the speed of the step.
    dataset = tf.data.Dataset.counter().map(tf.autograph.experimental.do_not_convert(next_block))

    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread makes closing an iterator wait up to a second.
    try:
        yield from dataset.prefetch(1).with_options(options)
    except tf.errors.OpError as wrapped:  # tf.data keeps only the text of what was raised.
        raise (faults[0] if faults else wrapped) from None
