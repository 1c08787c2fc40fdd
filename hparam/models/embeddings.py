"""Embeddings: learnt features for categories, sparse ids and numbers, one column at a time."""

import math

import keras
import numpy as np
import tensorflow as tf
from keras.initializers import RandomNormal, RandomUniform

from hparam.models.encoders import Parts, n_slots
from hparam.schema.statistics import InputStatistics, Knots
from hparam.settings import space

_CATEGORY_FEATURES = 8
_SPARSE_FEATURES = 16
_MOST_SPARSE_WEIGHTS = 2**23  # Every trial's export holds the table, so a huge one gets narrower.
_FEATURES_PER_COLUMN = (2, 8)
_FEATURES_PER_INPUT = 256
_RISE_GAIN = 2.0  # Adam moves every weight about equally far, so this sets how fast curves bend.
_N_WAVES = 16
_FREQUENCY = 0.3


def category_features(codes: keras.KerasTensor, categories: list[list[str]]) -> keras.KerasTensor:
    """Embed category codes. All columns share one table, each with its own range of rows."""
    *starts, n_codes = np.cumsum([0, *(len(names) + 1 for names in categories)], dtype=np.int32)
    embed = Embedding(int(n_codes), starts)
    # Keras would turn an addition into a BiasAdd, which LiteRT lacks for integers.
    return keras.layers.Flatten()(embed(codes - np.negative(starts)))


def number_features(
    parts: Parts, statistics: InputStatistics, embedding: space.Embedding
) -> list[keras.KerasTensor]:
    """Return the scaled values, their flags and their embedding, each as (rows, features)."""
    flat = [parts[name] for name in ("values", "missing") if name in parts]
    flat = [x if len(x.shape) == 2 else keras.layers.Flatten()(x) for x in flat]
    if not statistics.knots or embedding == "none":
        return flat

    fewest, most = _FEATURES_PER_COLUMN
    size = min(max(_FEATURES_PER_INPUT // len(statistics.knots), fewest), most)
    if embedding == "piecewise":
        located = [flat[0], parts["bins"], parts["fractions"]]
        return [*flat, Piecewise(statistics.knots, size)(located)]
    return [*flat, Periodic(statistics.knots, size)(flat[0])]


class Embedding(keras.layers.Embedding):  # type: ignore[misc]
    """Features that start at 0, and stay there for each column's code 0: the unseen category.

    A category that no training row has gets no gradient, so it is exactly like an unseen one.
    Stored models find their weights by this class's name.
    """

    def __init__(self, n_codes: int, unseen_codes: list[np.int32]) -> None:
        super().__init__(n_codes, _CATEGORY_FEATURES, "zeros")
        self._unseen_codes = np.array(unseen_codes)

    def call(self, codes: tf.Tensor, training: bool = False) -> tf.Tensor:
        features = super().call(codes)
        if not training:
            return features
        is_unseen = tf.equal(codes, self._unseen_codes)[:, :, None]
        return tf.where(is_unseen, tf.stop_gradient(features), features)


class EmbeddingSum(keras.Layer):  # type: ignore[misc]
    """The weighted sum of sparse ids' embeddings. They start at 0, so an unseen id adds nothing."""

    def __init__(self, n_ids: int) -> None:
        super().__init__()
        size = min(max(_MOST_SPARSE_WEIGHTS // n_ids, 4), _SPARSE_FEATURES)
        self.table = self.add_weight((n_ids, size), "zeros")

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self.table.shape[1])

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        ids, values = inputs
        return tf.reduce_sum(tf.gather(self.table.value, ids) * tf.expand_dims(values, 2), axis=1)


class _ColumnEmbedding(keras.Layer):  # type: ignore[misc]
    def __init__(self, knots: list[Knots], size: int) -> None:
        super().__init__()
        self.columns = [each.column for each in knots]
        self._n_features = len(knots) * size

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self._n_features)


class Piecewise(_ColumnEmbedding):
    """`size` functions of each column, linear within each bin. They start as straight lines."""

    def __init__(self, knots: list[Knots], size: int) -> None:
        super().__init__(knots, size)
        self._rises = self.add_weight((len(knots), n_slots(knots), size), "zeros")
        self._slopes = self.add_weight((len(knots), size), RandomNormal(0, 0.5))

    def heights_and_rises(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each bin's start height and rise. Learning only the rises keeps curves smooth."""
        rises = tf.convert_to_tensor(self._rises.value) * _RISE_GAIN
        return tf.cumsum(rises, axis=1, exclusive=True) - tf.reduce_sum(rises, 1, True) / 2, rises

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        values, bins, fractions = inputs
        heights, rises = self.heights_and_rises()

        def in_bins(table: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.reshape(table, [-1, table.shape[-1]]), bins)

        lines = tf.gather(values, self.columns, axis=1)[:, :, None] * self._slopes.value
        features = lines + in_bins(heights) + in_bins(rises) * fractions[:, :, None]
        return tf.reshape(features, [-1, self._n_features])


class Periodic(_ColumnEmbedding):
    """`size` mixtures of waves for each column, with learnt frequencies and phases."""

    def __init__(self, knots: list[Knots], size: int) -> None:
        super().__init__(knots, size)
        shape = (len(knots), 1, _N_WAVES)
        self._frequencies = self.add_weight(shape, RandomNormal(0, _FREQUENCY))
        self._phases = self.add_weight(shape, RandomUniform(-math.pi, math.pi))
        mixing = RandomNormal(0, _N_WAVES**-0.5)
        self._mixtures = self.add_weight((len(knots), _N_WAVES, size), mixing)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        columns = tf.gather(tf.transpose(values), self.columns)[:, :, None]
        waves = tf.cos(columns * (2 * math.pi * self._frequencies.value) + self._phases.value)
        features = tf.transpose(waves @ self._mixtures.value, [1, 0, 2])
        return tf.reshape(features, [-1, self._n_features])
