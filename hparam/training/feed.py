"""Moves shuffled blocks from the memmaps to the step, one block ahead of it."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from hparam.core.functions import Function
from hparam.core.schedule import Plan
from hparam.core.schema import Rows, Schema
from hparam.data.augment import augmented
from hparam.data.shuffle import BUFFER_BYTES, shuffled_blocks
from hparam.data.split import Split
from hparam.models.network import Tensors, block_spec


def feed(
    split: Split,
    schema: Schema,
    plan: Plan,
    *,
    seed: int,
    fits_in_memory: bool,
    augment: Function | None = None,
    start: int = 0,
) -> Iterator[Tensors]:
    """Yield blocks from row `start` on. They end where an evaluation is due, whatever the batch."""
    # Whole batches of the largest size are whole batches of every size that doubles up to it.
    block_rows = plan.max_batch_size * max(split.block_rows // plan.max_batch_size, 1)
    blocks = shuffled_blocks(
        split,
        seed=seed,
        block_rows=block_rows,
        next_pause=plan.next_evaluation,
        buffer_bytes=None if fits_in_memory else BUFFER_BYTES,
        start=start,
    )
    if augment:
        blocks = augmented(blocks, augment, seed=seed, batch_size=plan.batch_size, rows_seen=start)
    return _prefetched(blocks, block_spec(schema, schema.used_arrays))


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
