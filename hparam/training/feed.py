"""Moves shuffled blocks from the memmaps to the step, one block ahead of it."""

from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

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
    blocks = tf.data.Dataset.from_generator(
        lambda: shuffled_blocks(
            split,
            seed=seed,
            block_rows=block_rows,
            pause_every=plan.rows_per_evaluation,
            buffer_bytes=None if fits_in_memory else BUFFER_BYTES,
        ),
        output_signature=block_spec(schema, schema.used_arrays),
    )

    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread makes closing an iterator wait up to a second.
    iterator: Iterator[Tensors] = iter(blocks.prefetch(1).with_options(options))
    return iterator
