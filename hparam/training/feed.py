"""Moves shuffled blocks from the memmaps to the step, one block ahead of it."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from hparam.core.schedule import Plan
from hparam.core.schema import Schema
from hparam.data.shuffle import BUFFER_BYTES, shuffled_blocks
from hparam.data.split import Split
from hparam.models.network import Tensors


def block_spec(schema: Schema, names: Iterable[str]) -> dict[str, tf.TensorSpec]:
    """Describe any number of rows of the named arrays, in their stored dtypes."""
    arrays = {name: schema.arrays[name] for name in names}
    return {
        name: tf.TensorSpec([None, *array.shape], np.dtype(array.dtype).name, name=f"array_{i}")
        for i, (name, array) in enumerate(arrays.items())
    }


def feed(
    split: Split, schema: Schema, plan: Plan, *, seed: int, fits_in_memory: bool
) -> Iterator[Tensors]:
    """Yield blocks for ever. They end wherever an evaluation is due, whatever the batch size."""
    # Whole batches of the largest size are whole batches of every size that doubles up to it.
    block_rows = plan.max_batch_size * max(split.block_rows // plan.max_batch_size, 1)
    blocks = shuffled_blocks(
        split,
        seed=seed,
        block_rows=block_rows,
        pause_every=plan.rows_per_evaluation,
        buffer_bytes=None if fits_in_memory else BUFFER_BYTES,
    )
    specs = block_spec(schema, schema.used_arrays)

    def next_arrays() -> list[NDArray[Any]]:
        block = next(blocks)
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
    iterator: Iterator[Tensors] = iter(dataset.prefetch(1).with_options(options))
    return iterator
