"""From raw input arrays to features: first a fixed scaling, then whatever is learnt."""

import keras
import numpy as np
import tensorflow as tf

from hparam.core.schema import Array
from hparam.core.statistics import InputStatistics

_SOFT_LIMIT = 3.0
_HARD_LIMIT = 1e6
_EMBEDDING_SIZE = 8


def scale_numbers(raw: tf.Tensor, array: Array, statistics: InputStatistics) -> tf.Tensor:
    """Return float32 (rows, features). NaN becomes the centre, with a flag if NaN is allowed."""
    spread = np.array(statistics.spread)
    gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)

    values = tf.reshape(tf.cast(raw, tf.float32), [-1, array.size])
    scaled = (values - tf.constant(statistics.center, tf.float32)) * tf.constant(gain, tf.float32)
    scaled = tf.where(tf.math.is_nan(scaled), 0.0, scaled)

    # Outliers keep their order but lose their leverage. The hard limit keeps the square finite.
    scaled = tf.clip_by_value(scaled, -_HARD_LIMIT, _HARD_LIMIT)
    scaled *= tf.math.rsqrt(1 + tf.square(scaled) * _SOFT_LIMIT**-2)

    if array.missing:
        return tf.concat([scaled, tf.cast(tf.math.is_nan(values), tf.float32)], axis=1)
    return scaled


def offset_codes(codes: tf.Tensor, array: Array) -> tf.Tensor:
    """Give each column its own range of codes, so that one embedding table serves them all."""
    starts = np.cumsum([0, *_code_counts(array)[:-1]], dtype=np.int32)
    return tf.cast(codes, tf.int32) + starts


def encoder(array: Array) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """Return a Keras input for what the functions above give, and its flat features."""
    if not array.categories:
        numbers = keras.Input([array.size * (2 if array.missing else 1)])
        return numbers, numbers

    codes = keras.Input(array.shape, dtype="int32")
    # Starting from zero leaves a category that training never saw without any effect.
    embed = keras.layers.Embedding(sum(_code_counts(array)), _EMBEDDING_SIZE, "zeros")
    return codes, keras.layers.Flatten()(embed(codes))


def _code_counts(array: Array) -> list[int]:
    return [len(names) + 1 for names in array.categories or []]
