"""The fixed first stage of a model: from a raw input array to tensors that a net can learn from."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from hparam.schema.statistics import InputStatistics, Knots
from hparam.scoring.tallies import Floats

_SOFT_LIMIT = 3.0
_SOFT_LIMIT_OF_SIGNALS = 20.0  # In a sequence or an image, a spike is often what matters.
HARD_LIMIT = 1e6

Parts = dict[str, tf.Tensor]
"""What one input is encoded as: `values` and perhaps `missing`, `bins` and `fractions`."""


@dataclass(frozen=True, slots=True)
class NumberEncoder:
    statistics: InputStatistics
    flags_missing: bool
    finds_bins: bool

    def __call__(self, raw: tf.Tensor) -> Parts:
        """`values` and `missing` keep the shape of `raw`. NaN counts as the channel's centre."""
        statistics, shape = self.statistics, self.statistics.layout.channel_shape
        center = tf.constant(statistics.center, tf.float32, shape)
        values = tf.cast(raw, tf.float32)
        is_missing = tf.math.is_nan(values)
        values = tf.where(is_missing, center, values)

        scaled = (values - center) * tf.constant(inverse(statistics.spread), tf.float32, shape)
        parts = {"values": _softly_clipped(scaled, soft_limit(statistics))}
        if self.flags_missing:
            parts["missing"] = tf.cast(is_missing, tf.float32)
        if self.finds_bins and statistics.knots:
            parts |= _locate(tf.reshape(values, [-1, math.prod(shape)]), statistics.knots)
        return parts


def encode_categories(codes: tf.Tensor) -> Parts:
    return {"values": tf.cast(codes, tf.int32)}


def n_slots(knots: list[Knots]) -> int:
    """How many bin numbers each column takes up: a power of two, for the sake of the search."""
    return 1 << (max(len(column.values) for column in knots) - 1).bit_length()


def knot_tables(knots: list[Knots]) -> tuple[Floats, Floats]:
    """Return (columns, slots) twice: where each bin starts, and the inverse of its width."""
    size = n_slots(knots)
    table = np.array([np.pad(each.values, (0, size - len(each.values)), "edge") for each in knots])
    widths = np.diff(table, append=table[:, -1:])
    return table, np.reshape(inverse(widths.ravel().tolist()), table.shape)


def soft_limit(statistics: InputStatistics) -> float:
    is_signal = statistics.layout.body in ("conv1d", "conv2d")
    return _SOFT_LIMIT_OF_SIGNALS if is_signal else _SOFT_LIMIT


def _softly_clipped(scaled: tf.Tensor, limit: float) -> tf.Tensor:
    """Outliers keep their order but lose their leverage. The hard limit keeps squares finite."""
    scaled = tf.clip_by_value(scaled, -HARD_LIMIT, HARD_LIMIT)
    return scaled * tf.math.rsqrt(1 + tf.square(scaled) * limit**-2)


def _locate(values: tf.Tensor, knots: list[Knots]) -> Parts:
    """Return each continuous value's bin, numbered across columns, and how far through it it is."""
    size, (table, inverse_widths) = n_slots(knots), knot_tables(knots)
    lows, slopes = (tf.constant(each.ravel(), tf.float32) for each in (table, inverse_widths))
    values = tf.gather(values, [each.column for each in knots], axis=1)

    # A search in two strides, spelt out because not every serving runtime has one.
    bins = tf.zeros_like(values, tf.int32) + np.arange(0, table.size, size, dtype=np.int32)
    short = 1 << size.bit_length() // 2
    for stride, span in ((short, size), (1, short)):
        marks = tf.gather(
            table.reshape(-1, span)[:, stride::stride].astype(np.float32), bins // span
        )
        bins += stride * tf.reduce_sum(tf.cast(values[:, :, None] >= marks, tf.int32), axis=2)

    fractions = (values - tf.gather(lows, bins)) * tf.gather(slopes, bins)
    return {"bins": bins, "fractions": tf.clip_by_value(fractions, 0.0, 1.0)}


def inverse(spans: list[float]) -> list[float]:
    """A span too small to divide by gets 0, which silences its feature."""
    return [1 / span if span > 1e-37 else 0.0 for span in spans]
