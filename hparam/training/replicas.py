"""Shares the training of one model among devices and processes. With one device, it does nothing.

Rows are shared out round-robin, first among the processes and then among their devices. So every
replica has an equal part of each batch, and the batches are the same as on a single device.
"""

import io
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, TypeVar, cast

import numpy as np
import tensorflow as tf

from hparam.runs.protocol import own_rank

Value = TypeVar("Value")

_EXIT_DELAY_SECONDS = 1.0


class Replicas:
    """All the devices that train one model, as one process sees them. Rank 0 is the chief."""

    def __init__(self, strategy: Any = None, rank: int = 0, n_processes: int = 1) -> None:
        self._strategy = strategy
        self.rank = rank
        self.n_processes = n_processes
        self.local_devices: list[str] = list(strategy.extended.worker_devices) if strategy else [""]
        self.n_replicas = n_processes * len(self.local_devices)
        self._gather_bytes = tf.function(
            self._joined, input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False
        )

    @classmethod
    def connect(cls) -> Self:
        """Take every visible device, and wait for the other processes of TF_CONFIG."""
        rank, n_processes = own_rank()
        if n_processes > 1:
            return cls(tf.distribute.MultiWorkerMirroredStrategy(), rank, n_processes)

        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return cls(tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None)

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def mirroring(self) -> AbstractContextManager[Any]:
        """Return a scope in which each new variable gets a copy on every replica."""
        return self._strategy.scope() if self._strategy else nullcontext()

    def on_each(self, step: Callable[..., Value], arguments: Sequence[Any]) -> list[Value]:
        """Call `step` on each local device with that device's arguments. Use this in a graph."""
        if not self._strategy:
            return [step(*arguments[0])]
        own = self._strategy.experimental_distribute_values_from_function(
            lambda context: arguments[context.replica_id_in_sync_group % len(self.local_devices)]
        )
        return list(self._strategy.experimental_local_results(self._strategy.run(step, own)))

    def summed(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        """Sum the gradients over all replicas. Call this within `on_each`."""
        if not self._strategy:
            return gradients
        placed = [tf.identity(each) for each in gradients]  # A gradient may have no device yet.
        return list(tf.distribute.get_replica_context().all_reduce("sum", placed))

    def pooled(self, gradient: tf.IndexedSlices, n_rows: tf.Tensor, batch_size: tf.Tensor) -> Any:
        """Join all replicas' sparse gradients. Call this within `on_each`.

        Every row must have the same number of slices. In a graph loop, exchanged tensors must keep
        their shape, so a short batch is padded, and each replica writes to its own part of a sum.
        """
        if not self._strategy:
            return gradient
        own = tf.distribute.get_replica_context().replica_id_in_sync_group
        n_slices = tf.size(gradient.indices)
        places = tf.range(n_slices // n_rows * batch_size)

        def joined(part: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([[self.n_replicas], tf.shape(part)], axis=0)
            (total,) = self.summed([tf.scatter_nd([[own]], part[None], shape)])
            return tf.concat(tf.unstack(total, self.n_replicas), axis=0)

        # An id fits float32 exactly, and only floats can be summed across GPUs.
        ids = tf.cast(tf.gather(gradient.indices, places % n_slices), tf.float32)
        values = tf.pad(gradient.values, [[0, tf.size(places) - n_slices], [0, 0]])
        return tf.IndexedSlices(joined(values), tf.cast(joined(ids), tf.int32))

    def gather(self, value: Value) -> list[Value]:
        """Return every process's value. All must call this, in the same order."""
        if self.n_processes == 1:
            return [value]
        sent = np.frombuffer(pickle.dumps(value), np.uint8).astype(np.int32)
        received = io.BytesIO(self._gather_bytes(sent).numpy().astype(np.uint8).tobytes())
        return [pickle.load(received) for _ in range(self.n_replicas)][:: len(self.local_devices)]

    def from_chief(self, decide: Callable[[], Value]) -> Value:
        """Call `decide` on the chief only, so that all processes agree on a clock or a disk."""
        return cast(Value, self.gather(decide() if self.is_chief else None)[0])

    def finish(self) -> None:
        """Wait for the other processes before exiting, so that they can fetch what this sent."""
        if self.n_processes > 1:
            self.gather(None)
            time.sleep(_EXIT_DELAY_SECONDS)

    def _joined(self, sent: tf.Tensor) -> tf.Tensor:
        copies = self._strategy.experimental_distribute_values_from_function(lambda _: sent)
        return self._strategy.gather(copies, axis=0)
