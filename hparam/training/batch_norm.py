"""Keeps state that no gradient reaches, such as batch statistics, true of the averaged model."""

import keras
import numpy as np
import tensorflow as tf

from hparam.data.split import Split
from hparam.models.network import Network
from hparam.schema.schema import Rows

_MEASURED_ROWS = (256, 2048)


class BatchNormRefresher:
    def __init__(self, working: Network, averaged: Network) -> None:
        both = zip(
            working.keras_model.non_trainable_weights,
            averaged.keras_model.non_trainable_weights,
            strict=True,
        )
        self._pairs = [(ours, theirs) for ours, theirs in both if "float" in ours.dtype]
        self._averaged = averaged
        self._rows: Rows | None = None

        normalizers = [
            layer
            for layer in averaged.keras_model._flatten_layers()
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        ]
        for layer in normalizers:
            layer.momentum = 0.0  # One pass in training mode then replaces its statistics.
        self._has_normalizers = bool(normalizers)

    def measure_on(self, training: Split) -> None:
        if self._has_normalizers:
            n_rows = min(int(np.clip(training.block_rows, *_MEASURED_ROWS)), training.n_rows)
            self._rows = training.take(
                np.random.default_rng(0).choice(training.n_rows, n_rows, False)
            )

    def refresh(self) -> None:
        """Copy the working model's state. Batch statistics are measured afresh instead, since
        those of the working weights do not hold for their average.
        """
        for ours, theirs in self._pairs:
            theirs.assign(ours.numpy())
        if self._rows:
            rows = {name: tf.constant(values) for name, values in self._rows.items()}
            self._averaged.logits(self._averaged.encode(rows), training=True)
