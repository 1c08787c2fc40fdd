"""Says what a regression head's logits mean in each row, and how much its errors count there.

Usually a logit is the standardised target. With a linear trend it is the distance from that trend,
and in a forecast it is the change from the last value, in units of the window's own size.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from keras import ops

from hparam.models.centring import Centring, float32_head, float32_input
from hparam.models.encoders import encode_numbers, gather, past_of
from hparam.schema.forecasts import Window
from hparam.schema.kinds import Scale, Tensor
from hparam.schema.statistics import HeadStatistics, Trend
from hparam.space.architecture import Architecture

_ROUNDING = 1e-4  # As a share of a window's size.
_LOWEST = float(np.finfo(np.float32).min)


class HeadScales(NamedTuple):
    """All are in the units of the transformed target, after any `centring`."""

    centring: Centring | None
    standard: Scale
    """The training targets' mean and spread. A user's model and a user's loss work with this."""
    logits: Scale
    loss: Scale
    """The built-in loss compares targets and predictions after both are scaled by this."""
    zero_below: Tensor | None = None
    """(rows, elements): an output under this becomes 0."""


def head_scales(
    name: str, architecture: Architecture, rows: Mapping[str, Tensor], *, is_custom: bool
) -> HeadScales:
    """Return a head's scales for these rows, whose inputs are all that it reads."""
    schema = architecture.schema
    centring, own = float32_head(name, architecture)
    standard = Scale(np.array(own.mean, np.float32), np.array(own.spread, np.float32))
    logits, loss, zero_below = standard, standard, None
    if own.trend and not is_custom:
        logits = _around_trend(own.trend, standard, architecture, rows)
    if schema.is_relative and name in schema.forecasts and not is_custom:
        logits, loss = _after_window(past_of(name, architecture, rows), own, schema.horizon)
        if own.stops_at_zero:  # Unless the series has gone below it after all.
            zero_below = ops.where(logits.mean >= 0, _ROUNDING * logits.spread, _LOWEST)
    return HeadScales(centring, standard, logits, loss, zero_below)


def _around_trend(
    trend: Trend, standard: Scale, architecture: Architecture, rows: Mapping[str, Tensor]
) -> Scale:
    parts = []
    for name, columns in trend.columns.items():
        values, statistics = float32_input(name, architecture, rows[name])
        scaled = encode_numbers(values, statistics)["values"]  # A trend has no limit.
        flat = ops.reshape(scaled, [-1, statistics.layout.n_channels])
        parts.append(gather(flat, np.array(columns, np.int32), axis=1))

    intercepts, spreads = np.array([trend.intercepts, trend.spreads], np.float32)
    line = ops.matmul(ops.concatenate(parts, axis=1), np.array(trend.slopes, np.float32))
    return Scale((line + intercepts) * standard.spread + standard.mean, spreads * standard.spread)


def _after_window(window: Window, statistics: HeadStatistics, horizon: int) -> tuple[Scale, Scale]:
    """Return the scales of the logits and of the loss, each as (rows, elements)."""

    def for_each_step(by_channel: Tensor) -> Tensor:
        return ops.tile(by_channel[:, 0], [1, horizon])

    last, spread = for_each_step(window.last), np.array(statistics.spread, np.float32)
    logits = Scale(last, for_each_step(window.size) * spread)
    if statistics.balance is None:
        return logits, Scale(last, spread)
    return logits, Scale(last, for_each_step(statistics.balance.units(ops, window.size)) * spread)
