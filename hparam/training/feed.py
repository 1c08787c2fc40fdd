"""Feeds shuffled blocks of rows from the memmaps to the step, and reads one block ahead."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from hparam.data.dataset import Dataset
from hparam.data.split import BUFFER_BYTES, Split, shuffled_blocks, take_share
from hparam.models.network import Tensors
from hparam.policy.schedule import SchedulePlan
from hparam.schema.schema import COUNTS, FOLD, Rows, Schema
from hparam.training.replicas import Replicas


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Splits:
    """The rows that a loop trains on, and those that it evaluates on."""

    training: Split
    validation: Split
    watched: Mapping[str, Split] = field(default_factory=dict)
    """Further splits, which are scored at each evaluation but decide nothing."""
    fits_in_memory: bool
    """If false, the training rows are shuffled through a buffer, which gives another order."""
    lesson: Split | None = None
    """The rows that a student is fed in place of `training`. They have been varied already."""
    origin: int = 0
    """How many rows had been trained when the rows that are fed replaced earlier ones."""

    @classmethod
    def of(cls, dataset: Dataset, *, fits_in_memory: bool, origin: int = 0) -> Self:
        """Take a data set's own splits. Without a validation split, use some training rows."""
        return cls(
            training=dataset.splits["training"],
            validation=dataset.splits.get("validation") or dataset.validation_sample(),
            watched=dataset.watched_splits,
            fits_in_memory=fits_in_memory,
            origin=origin,
        )


def feed(
    splits: Splits,
    start: int = 0,
    pause_at: int = 0,
    *,
    schema: Schema,
    plan: SchedulePlan,
    seed: int,
    vary: Callable[[Iterator[Rows], int], Iterator[Rows]],
    replicas: Replicas,
    max_block_rows: float,
) -> Iterator[Tensors]:
    """Return an endless stream of shuffled training blocks, from after the first `start` rows.

    A block always ends where an evaluation is due, and at `pause_at`, whatever the batch size.
    """
    split, origin = splits.lesson or splits.training, splits.origin
    share = partial(
        take_share,
        rank=replicas.rank,
        n_processes=replicas.n_processes,
        n_replicas=replicas.n_replicas,
    )

    # A multiple of the largest batch size is also a multiple of each size that doubles up to it.
    n_batches = int(min(split.block_rows, max_block_rows)) // plan.max_batch_size
    block_rows = plan.max_batch_size * max(n_batches, 1)
    blocks = shuffled_blocks(
        split,
        seed=seed + origin,
        block_rows=block_rows,
        next_pause=lambda n_rows: plan.next_evaluation(origin + n_rows, pause_at) - origin,
        buffer_bytes=None if splits.fits_in_memory else BUFFER_BYTES,
        start=start - origin,
        take=share if replicas.n_replicas > 1 else Split.take,
    )
    if not splits.lesson:
        blocks = vary(blocks, start)
    return _prefetched(blocks, block_spec(schema, replicas, has_folds=FOLD in split.arrays))


def block_spec(schema: Schema, replicas: Replicas, *, has_folds: bool) -> dict[str, tf.TensorSpec]:
    """Describe a block of any number of rows, in their stored dtypes."""
    specs = {}
    if replicas.n_replicas > 1:
        specs[COUNTS] = tf.TensorSpec([None], tf.float32, "counts")
    if has_folds:
        specs[FOLD] = tf.TensorSpec([None], tf.int32, "folds")
    for i, name in enumerate(schema.used_arrays):
        array = schema.arrays[name]
        specs[name] = tf.TensorSpec([None, *array.shape], np.dtype(array.dtype).name, f"array_{i}")
    return specs


def _prefetched(blocks: Iterator[Rows], specs: dict[str, tf.TensorSpec]) -> Iterator[Tensors]:
    """Turn blocks into tensors on a background thread, through tf.data."""
    errors: list[Exception] = []

    def next_arrays() -> list[NDArray[Any]]:
        try:
            block = next(blocks)
        except Exception as error:
            errors.append(error)
            raise
        return [block[name] for name in specs]

    def next_block(_: tf.Tensor) -> Tensors:
        tensors = tf.numpy_function(next_arrays, [], [spec.dtype for spec in specs.values()])
        return {
            name: tf.ensure_shape(tensor, spec.shape)
            for (name, spec), tensor in zip(specs.items(), tensors, strict=True)
        }

    # Do not use `from_generator`. After it, glibc calls mmap for every buffer over 128 kB in the
    # whole process, which more than halves the speed of the step.
    dataset = tf.data.Dataset.counter().map(tf.autograph.experimental.do_not_convert(next_block))

    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread makes closing an iterator wait up to a second.
    try:
        yield from dataset.prefetch(1).with_options(options)
    except tf.errors.OpError as wrapped:  # tf.data keeps only the text of what was raised.
        raise (errors[0] if errors else wrapped) from None
