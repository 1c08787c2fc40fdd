"""The fixed first stage of a model: from raw input arrays to tensors that a net can learn from.

It is written in `keras.ops`, so that training and every export format share one definition.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from hparam.models.centring import float32_head, float32_input
from hparam.schema.calendar import CYCLES
from hparam.schema.forecasts import Window
from hparam.schema.kinds import Tensor
from hparam.schema.schema import DATE_PARTS
from hparam.schema.statistics import SOFT_LIMIT, InputStatistics, Knots
from hparam.space.architecture import Architecture
from hparam.space.kernels import kernel_features
from hparam.space.sizes import n_slots

_SIGNAL_SOFT_LIMIT = 20.0  # In a sequence or an image, a spike is often what matters.
_HARD_LIMIT = 1e6

Parts = dict[str, Tensor]
"""What one input is encoded as: `values`, and perhaps `ids`, `missing`, `bins` and `fractions`."""


def encode_inputs(
    architecture: Architecture, rows: Mapping[str, Tensor], *, is_custom: bool
) -> dict[str, Parts]:
    """Encode each input of the schema. The user's own model gets no bins or fixed features."""
    finds_bins = architecture.params.embedding == "piecewise" and not is_custom
    schema, encoded = architecture.schema, {}
    for name in schema.inputs:
        array, raw, body = schema.arrays[name], rows[name], architecture.bodies[name]
        if array.categories:
            encoded[name] = {"values": ops.cast(raw, "int32")}
            continue
        if array.sparse:
            encoded[name] = _encode_sparse(raw, rows[array.sparse.values], array.sparse.n_ids)
            continue

        values, statistics = float32_input(name, architecture, raw)
        if name in schema.calendars and not is_custom:
            encoded[name] = {"waves": _waves(values, statistics)}
        elif body.has_fixed_features and statistics.fixed_features and not is_custom:
            scaled = encode_numbers(values, statistics)["values"]
            signals = statistics.layout.by_position(ops, scaled)
            encoded[name] = {"features": kernel_features(ops, signals, statistics.fixed_features)}
        elif name in schema.forecasts.values():  # A forecast follows its past into any range.
            encoded[name] = encode_numbers(values, statistics, flags_missing=True)
        else:
            limit = _SIGNAL_SOFT_LIMIT if body.is_convolution else SOFT_LIMIT
            encoded[name] = encode_numbers(
                values, statistics, limit, flags_missing=array.missing, finds_bins=finds_bins
            )
    return encoded


def past_of(name: str, architecture: Architecture, rows: Mapping[str, Tensor]) -> Window:
    """Return the windows that a forecast's head continues, after its centring or its transform."""
    head, past = architecture.schema.heads[name], architecture.schema.forecasts[name]
    values, statistics = float32_input(past, architecture, rows[past])
    if head.transform == "log":  # A value that has no log counts as missing.
        values = ops.log(ops.where(values > 0, values, math.nan))
    elif head.transform == "asinh":  # LiteRT has no asinh.
        values = ops.sign(values) * ops.log(ops.abs(values) + ops.sqrt(values * values + 1))

    _, own = float32_head(name, architecture)
    layout = statistics.layout
    mean, spread = np.array([own.mean, own.spread])[:, : layout.n_channels]
    return Window.of(ops, layout.by_position(ops, values), mean, spread)


def _waves(dates: Tensor, statistics: InputStatistics) -> Tensor:
    """Turn (rows, steps, `DATE_PARTS`) into a sine and a cosine for each harmonic of each cycle.

    The first channel is 1 for any date. A missing one gives only zeros.
    """
    waves: list[tuple[int, float, float]] = []
    for cycle in CYCLES:
        if statistics.spread[place := DATE_PARTS.index(cycle.part)]:
            rates = 2 * math.pi / cycle.period * np.arange(1, cycle.n_harmonics + 1)
            waves += itertools.product([place], rates, [0.0, math.pi / 2])

    is_missing = ops.isnan(dates)
    presence = ops.where(is_missing[:, :, :1], 0.0, 1.0)
    if not waves:
        return presence
    places, rates, phases = np.array(waves, np.float32).T
    parts = gather(ops.where(is_missing, 0.0, dates), places.astype(np.int32), axis=2)
    return ops.concatenate([presence, ops.cos(parts * rates - phases) * presence], axis=2)


def _encode_sparse(ids: Tensor, values: Tensor, n_ids: int) -> Parts:
    """Compress large values, and zero the entries whose id is outside the trained range."""
    ids, values = ops.cast(ids, "int64"), ops.cast(values, "float32")
    is_usable = (ids >= 0) & (ids < n_ids) & ~ops.isnan(values)
    return {
        "ids": ops.cast(ops.where(is_usable, ids, ops.zeros_like(ids)), "int32"),
        "values": ops.where(is_usable, ops.sign(values) * ops.log(1 + ops.abs(values)), 0.0),
    }


def encode_numbers(
    values: Tensor,
    statistics: InputStatistics,
    limit: float | None = None,
    *,
    flags_missing: bool = False,
    finds_bins: bool = False,
) -> Parts:
    """Centre and scale each channel, and squeeze it to within any `limit`. NaN becomes 0.

    The parts `values` and `missing` keep the shape of the float32 `values`.
    """
    shape = statistics.layout.channel_shape
    center = np.asarray(statistics.center, np.float32).reshape(shape)
    is_missing = ops.isnan(values)
    filled = ops.where(is_missing, center, values)
    scaled = (filled - center) * _inverse(statistics.spread).reshape(shape)

    parts = {"values": scaled if limit is None else _clip_softly(scaled, limit)}
    if flags_missing:
        parts["missing"] = ops.cast(is_missing, "float32")
    if finds_bins and statistics.knots:
        flat = ops.reshape(filled, [-1, statistics.layout.n_channels])
        parts |= _find_bins(flat, statistics.knots)
    return parts


def _clip_softly(scaled: Tensor, limit: float) -> Tensor:
    """Squeeze values to within ±`limit`, so that outliers keep their order but matter less."""
    scaled = ops.clip(scaled, -_HARD_LIMIT, _HARD_LIMIT)  # This keeps the square finite.
    return scaled * ops.rsqrt(1 + ops.square(scaled) * limit**-2)


def _find_bins(values: Tensor, knots: list[Knots]) -> Parts:
    """Return each continuous value's bin, numbered across columns, and its position in the bin."""
    size = n_slots(knots)
    table = np.array([np.pad(each.values, (0, size - len(each.values)), "edge") for each in knots])
    starts = table.astype(np.float32).ravel()
    inverse_widths = _inverse(np.diff(table, append=table[:, -1:]).ravel().tolist())
    values = gather(values, np.array([each.column for each in knots], np.int32), axis=1)

    columns = ops.zeros_like(values, "int32") + np.arange(len(knots), dtype=np.int32)
    bins = last_at_most(starts, values, columns, size)
    fractions = (values - gather(starts, bins)) * gather(inverse_widths, bins)
    return {"bins": bins, "fractions": ops.clip(fractions, 0.0, 1.0)}


def last_at_most(table: NDArray[Any], values: Tensor, parts: Tensor, size: int) -> Tensor:
    """Return for each value the place of the last entry that is not above it, or else the first.

    `table` is made of parts of `size` increasing entries, a power of two. `parts` says in which of
    them each value is sought. The bisection is written out because some runtimes have none.
    """
    places = parts
    for level in reversed(range(size.bit_length() - 1)):
        middles = table[2**level :: 2 ** (level + 1)]
        places = 2 * places + ops.cast(values >= gather(middles, places), "int32")
    return places


def gather(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """Do what `ops.take` does. On real tensors, skip its extra work for negative indices."""
    is_symbolic = any(map(keras.backend.is_keras_tensor, (table, indices)))
    return ops.take(table, indices, axis) if is_symbolic else tf.gather(table, indices, axis=axis)


def _inverse(spans: list[float]) -> NDArray[np.float32]:
    """Return 1 / span. A span too small to divide by gets 0, which turns its feature off."""
    return np.array([1 / span if span > 1e-37 else 0.0 for span in spans], np.float32)
