"""From a raw input array to features: first a fixed encoding, then whatever is learnt."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from hparam.core.statistics import Bin, InputStatistics

_SOFT_LIMIT = 3.0
_HARD_LIMIT = 1e6
_CATEGORY_FEATURES = 8


@dataclass(frozen=True, slots=True)
class NumberEncoder:
    statistics: InputStatistics
    flags_missing: bool
    is_piecewise: bool

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        """Return float32 (rows, features). NaN counts as the column's centre."""
        center = tf.constant(self.statistics.center, tf.float32)
        values = tf.reshape(tf.cast(raw, tf.float32), [-1, len(self.statistics.center)])
        is_missing = tf.math.is_nan(values)
        values = tf.where(is_missing, center, values)

        features = [_softly_clipped((values - center) * _inverse(self.statistics.spread))]
        if self.flags_missing:
            features.append(tf.cast(is_missing, tf.float32))
        if self._bins:
            features.append(_ramps(values, self._bins))
        return tf.concat(features, axis=1)

    def build(self) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """Return a Keras input for what `encode` gives, and its flat features."""
        n_columns = len(self.statistics.center)
        features = keras.Input([n_columns * (2 if self.flags_missing else 1) + len(self._bins)])
        return features, features

    @property
    def _bins(self) -> list[Bin]:
        return self.statistics.bins if self.is_piecewise else []


@dataclass(frozen=True, slots=True)
class CategoryEncoder:
    categories: list[list[str]]

    def encode(self, codes: tf.Tensor) -> tf.Tensor:
        """Give each column its own range of codes, so that one embedding table serves them all."""
        return tf.cast(codes, tf.int32) + np.cumsum([0, *self._n_codes[:-1]], dtype=np.int32)

    def build(self) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        codes = keras.Input([len(self.categories)], dtype="int32")
        # Starting from zero leaves a category that training never saw without any effect.
        embed = keras.layers.Embedding(sum(self._n_codes), _CATEGORY_FEATURES, "zeros")
        return codes, keras.layers.Flatten()(embed(codes))

    @property
    def _n_codes(self) -> list[int]:
        return [len(names) + 1 for names in self.categories]


def _softly_clipped(scaled: tf.Tensor) -> tf.Tensor:
    """Outliers keep their order but lose their leverage. The hard limit keeps squares finite."""
    scaled = tf.clip_by_value(scaled, -_HARD_LIMIT, _HARD_LIMIT)
    return scaled * tf.math.rsqrt(1 + tf.square(scaled) * _SOFT_LIMIT**-2)


def _ramps(values: tf.Tensor, bins: list[Bin]) -> tf.Tensor:
    """Return one feature for each bin, which rises from -0.5 to 0.5 across it."""
    repeated = tf.gather(values, [each.column for each in bins], axis=1)
    lows = tf.constant([each.low for each in bins], tf.float32)
    progress = (repeated - lows) * _inverse([each.high - each.low for each in bins])
    return tf.clip_by_value(progress, 0.0, 1.0) - 0.5


def _inverse(spans: list[float]) -> tf.Tensor:
    """A span too small to divide by gets 0, which silences its feature."""
    return tf.constant([1 / span if span > 1e-37 else 0.0 for span in spans], tf.float32)
