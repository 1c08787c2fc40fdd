"""Embeddings: learnt features for categories, sparse ids and numbers, one column at a time.

With several folds, a column is read once, and gives the features of every fold.
"""

import itertools
import math
from statistics import NormalDist

import keras
import numpy as np
import tensorflow as tf
from keras.initializers import RandomNormal, RandomUniform

from hparam.models.encoders import Parts
from hparam.models.layers import Dropout, per_fold
from hparam.schema.statistics import InputStatistics, Knots
from hparam.space.parameters import Params
from hparam.space.sizes import N_WAVES, column_size, n_slots, sparse_size

_RISE_GAIN = 2.0  # Adam moves every weight about equally far, so this sets how fast curves bend.
_MAX_DENSE_SLOTS = 64


def category_features(
    codes: keras.KerasTensor, categories: list[list[str]], size: int, dropout: float, n_folds: int
) -> keras.KerasTensor:
    """Embed category codes. All columns share one table, each with its own range of rows."""
    *starts, n_codes = itertools.accumulate((len(names) + 1 for names in categories), initial=0)
    embed = Embedding(n_codes, starts, size, n_folds, dropout)
    # Unlike an addition, this keeps int64, and does not become a BiasAdd, which LiteRT lacks.
    table_rows = keras.layers.Rescaling(1, starts, dtype="int64")(codes)
    return keras.layers.Flatten()(embed(table_rows))


def number_features(
    parts: Parts, statistics: InputStatistics, params: Params, n_folds: int
) -> list[keras.KerasTensor]:
    """Return the scaled values, their flags and their embedding: (folds * rows, features) each."""
    flat = [parts[name] for name in ("values", "missing") if name in parts]
    flat = [x if len(x.shape) == 2 else keras.layers.Flatten()(x) for x in flat]
    plain = [keras.ops.tile(x, [n_folds, 1]) for x in flat] if n_folds > 1 else flat
    knots = statistics.knots
    if not knots or params.embedding == "none":
        return plain

    size = column_size(params, len(knots))
    if params.embedding == "piecewise":
        located = [flat[0], parts["bins"], parts["fractions"]]
        return [*plain, Piecewise(knots, size, n_folds)(located)]
    kind = Fourier if params.embedding == "fourier" else Periodic
    return [*plain, kind(knots, size, n_folds, params.frequency)(flat[0])]


def _side_by_side(weights: tf.Tensor, n_folds: int) -> tf.Tensor:
    """Turn each fold's (..., size) into (entries, folds * size), so one lookup serves them all."""
    size = weights.shape[-1]
    if n_folds > 1:
        weights = tf.transpose(tf.reshape(weights, [n_folds, -1, size]), [1, 0, 2])
    return tf.reshape(weights, [-1, n_folds * size])


def _folds_first(features: tf.Tensor, n_folds: int) -> tf.Tensor:
    """Turn (rows, columns, folds * size) into (folds * rows, columns, size)."""
    if n_folds == 1:
        return features
    n_columns, size = features.shape[1], features.shape[2] // n_folds
    moved = tf.transpose(tf.reshape(features, [-1, n_folds, size]), [1, 0, 2])
    return tf.reshape(moved, [-1, n_columns, size])


class Embedding(keras.Layer):  # type: ignore[misc]
    """Features that start at 0, and stay there for each column's code 0: the unseen category.

    A category that no training row has gets no gradient, so it is exactly like an unseen one.
    Stored models find their weights by this class's name.
    """

    def __init__(
        self, n_codes: int, unseen_codes: list[int], size: int, n_folds: int, dropout: float
    ) -> None:
        super().__init__()
        self._unseen_codes, self._n_folds = np.array(unseen_codes, np.int64), n_folds
        self._table = self.add_weight(per_fold((n_codes, size), n_folds), "zeros")
        self._dropout = Dropout(dropout) if dropout else None

    def build(self, input_shape: tuple[int, int]) -> None:
        if self._dropout:
            self._dropout.build(input_shape)

    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int | None, int, int]:
        return (None, input_shape[1], self._table.shape[-1])

    def call(self, codes: tf.Tensor, training: bool = False) -> tf.Tensor:
        table = _side_by_side(tf.convert_to_tensor(self._table.value), self._n_folds)
        if not training:
            return _folds_first(tf.gather(table, codes), self._n_folds)

        if self._dropout:
            is_kept = self._dropout(tf.ones_like(codes, tf.float32), training=True) > 0
            codes = tf.where(is_kept, codes, self._unseen_codes)
        features = tf.gather(table, codes)
        is_unseen = tf.equal(codes, self._unseen_codes)[:, :, None]
        features = tf.where(is_unseen, tf.stop_gradient(features), features)
        return _folds_first(features, self._n_folds)


class EmbeddingSum(keras.Layer):  # type: ignore[misc]
    """The weighted sum of sparse ids' embeddings. They start at 0, so an unseen id adds nothing."""

    def __init__(self, n_ids: int) -> None:
        super().__init__()
        self.table = self.add_weight((n_ids, sparse_size(n_ids)), "zeros")

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self.table.shape[1])

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        ids, values = inputs
        return tf.reduce_sum(tf.gather(self.table.value, ids) * tf.expand_dims(values, 2), axis=1)


class ColumnEmbedding(keras.Layer):  # type: ignore[misc]
    """`size` learnt functions of each continuous column."""

    def __init__(self, knots: list[Knots], size: int, n_folds: int) -> None:
        super().__init__()
        self.columns = [each.column for each in knots]
        self._size, self._n_folds = size, n_folds

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, len(self.columns) * self._size)

    def _per_column(self, shape: tuple[int, ...], initializer: object) -> keras.Variable:
        return self.add_weight(per_fold((len(self.columns), *shape), self._n_folds), initializer)

    def _by_column(self, values: tf.Tensor) -> tf.Tensor:
        """Return the embedded columns of (rows, values), as (columns, rows, 1)."""
        return tf.gather(tf.transpose(values), self.columns)[:, :, None]

    def _mixed(self, basis: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Weigh fixed functions, (columns, rows, terms), by each fold's (columns, terms, size)."""
        n_columns, _, n_terms = basis.shape
        mixtures = tf.reshape(_side_by_side(weights, self._n_folds), [n_columns, n_terms, -1])
        features = tf.reshape(basis @ mixtures, [n_columns, -1, self._n_folds, self._size])
        return tf.reshape(tf.transpose(features, [2, 1, 0, 3]), [-1, n_columns * self._size])


class Piecewise(ColumnEmbedding):
    """Curves that are linear within each bin. They start as straight lines."""

    def __init__(self, knots: list[Knots], size: int, n_folds: int) -> None:
        super().__init__(knots, size, n_folds)
        self._n_slots = n_slots(knots)
        self._rises = self._per_column((self._n_slots, size), "zeros")
        self._slopes = self._per_column((size,), RandomNormal(0, 0.5))

    def heights_and_rises(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each bin's start height and rise. Learning only the rises keeps curves smooth."""
        rises = tf.reshape(self._rises.value, [-1, self._n_slots, self._size]) * _RISE_GAIN
        return tf.cumsum(rises, axis=1, exclusive=True) - tf.reduce_sum(rises, 1, True) / 2, rises

    def call(self, inputs: list[tf.Tensor], training: bool = False) -> tf.Tensor:
        # A lookup has a slow gradient, so with few bins a product trains several times faster.
        is_dense = training and self._n_slots <= _MAX_DENSE_SLOTS
        return self._by_product(*inputs) if is_dense else self._by_lookup(*inputs)

    def _by_product(self, values: tf.Tensor, bins: tf.Tensor, fractions: tf.Tensor) -> tf.Tensor:
        places = tf.transpose(tf.cast(bins % self._n_slots, tf.float32) + fractions)[:, :, None]
        middles = np.arange(self._n_slots, dtype=np.float32) + 0.5
        ramps = tf.clip_by_value(places - middles, -0.5, 0.5)
        weights = [self._rises.value * _RISE_GAIN, tf.expand_dims(self._slopes.value, -2)]
        return self._mixed(tf.concat([ramps, self._by_column(values)], 2), tf.concat(weights, -2))

    def _by_lookup(self, values: tf.Tensor, bins: tf.Tensor, fractions: tf.Tensor) -> tf.Tensor:
        tables = (*self.heights_and_rises(), tf.convert_to_tensor(self._slopes.value))
        heights, rises, slopes = (_side_by_side(each, self._n_folds) for each in tables)
        lines = tf.gather(values, self.columns, axis=1)[:, :, None] * slopes
        features = lines + tf.gather(heights, bins) + tf.gather(rises, bins) * fractions[:, :, None]
        features = _folds_first(features, self._n_folds)
        return tf.reshape(features, [-1, len(self.columns) * self._size])


class Fourier(ColumnEmbedding):
    """Mixtures of fixed sines and cosines, whose frequencies are spread like a normal sample."""

    def __init__(self, knots: list[Knots], size: int, n_folds: int, frequency: float) -> None:
        super().__init__(knots, size, n_folds)
        ranks = 0.5 + (np.arange(N_WAVES // 2) + 0.5) / N_WAVES
        spread = np.array([NormalDist(0, frequency).inv_cdf(rank) for rank in ranks], np.float32)
        self.angular_frequencies = 2 * math.pi * np.tile(spread, 2)
        self.phases = np.repeat(np.array([0, math.pi / 2], np.float32), N_WAVES // 2)
        self._mixtures = self._per_column((N_WAVES, size), RandomNormal(0, N_WAVES**-0.5))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        waves = tf.cos(self._by_column(values) * self.angular_frequencies + self.phases)
        return self._mixed(waves, tf.convert_to_tensor(self._mixtures.value))


class Periodic(ColumnEmbedding):
    """Mixtures of waves with learnt frequencies and phases."""

    def __init__(self, knots: list[Knots], size: int, n_folds: int, frequency: float) -> None:
        super().__init__(knots, size, n_folds)
        self._frequencies = self._per_column((1, N_WAVES), RandomNormal(0, frequency))
        self._phases = self._per_column((1, N_WAVES), RandomUniform(-math.pi, math.pi))
        self._mixtures = self._per_column((N_WAVES, size), RandomNormal(0, N_WAVES**-0.5))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        angles = self._by_column(values) * (2 * math.pi * self._frequencies.value)
        features = tf.cos(angles + self._phases.value) @ self._mixtures.value
        features = tf.reshape(features, [self._n_folds, len(self.columns), -1, self._size])
        moved = tf.transpose(features, [0, 2, 1, 3])
        return tf.reshape(moved, [-1, len(self.columns) * self._size])
