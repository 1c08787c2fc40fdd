"""The part of a model that forecasts a series from its own past.

Each channel of each window is scaled by its own mean and spread, and the forecast is scaled back.
So a level that drifts out of the training range does no harm. A linear map over time, which all
channels share, gives the change from the last value. The body only corrects that.

`schema/forecasts.py` scales the windows, and `scales.py` scales the forecast back. A model that
`is_scaled_globally` does both here instead, on values that were first scaled over all the series.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import keras
import numpy as np
from keras import KerasTensor, ops

from hparam.models.encoders import Parts
from hparam.models.known import Effects
from hparam.models.layers import starting_at_zero
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics

_MIN_SPREAD = 0.01  # As a share of the whole series' spread. A window may be constant.
_CORRECTION_GAIN = 0.1  # The linear map then learns what it can before the body overfits.


@dataclass(frozen=True, slots=True)
class Past:
    """The windows of every channel that is forecast, side by side."""

    schema: Schema
    statistics: Statistics
    scaled: KerasTensor
    """(rows, steps, channels), with no missing values."""
    level: KerasTensor = None
    spread: KerasTensor = None
    """If it `is_scaled_globally`, `level` and `spread` are (rows, 1, channels), in those units."""
    effects: Effects | None = None
    """Those of any known inputs. `scaled` is then what they leave unexplained."""

    @classmethod
    def of(cls, schema: Schema, statistics: Statistics, inputs: Mapping[str, Parts]) -> Self:
        if schema.is_relative:
            windows = [inputs[name]["values"] for name in schema.forecasts.values()]
            return cls(schema, statistics, ops.concatenate(windows, axis=2))

        values, shares = [], []
        for name in schema.forecasts.values():
            shape = [-1, schema.arrays[name].shape[0], statistics.inputs[name].layout.n_channels]
            values.append(ops.reshape(inputs[name]["values"], shape))
            shares.append(1 - ops.reshape(inputs[name]["missing"], shape))
        x, is_present = ops.concatenate(values, axis=2), ops.concatenate(shares, axis=2)

        n_present = ops.maximum(ops.sum(is_present, axis=1, keepdims=True), 1.0)
        level = ops.sum(x * is_present, axis=1, keepdims=True) / n_present
        centred = (x - level) * is_present
        variance = ops.sum(centred * centred, axis=1, keepdims=True) / n_present
        spread = ops.sqrt(variance + _MIN_SPREAD**2)
        return cls(schema, statistics, centred / spread, level, spread)

    def without(self, effects: Effects) -> Self:
        return replace(self, scaled=self.scaled - effects.earlier, effects=effects)

    def logits(self, features: KerasTensor) -> dict[str, KerasTensor]:
        """Return each forecast's flat logits. Before training, they repeat the last value.

        `features` are (rows, width) for the whole window, or (rows, channels, width).
        """
        horizon, n_channels = self.schema.horizon, self.scaled.shape[2]
        by_channel = ops.transpose(self.scaled, [0, 2, 1])
        linear = starting_at_zero(horizon)(by_channel)
        if len(features.shape) == 3:
            correction = starting_at_zero(horizon)(features[:, :n_channels])
        else:
            flat = starting_at_zero(n_channels * horizon)(features)
            correction = ops.reshape(flat, [-1, n_channels, horizon])

        ahead = ops.transpose(linear + _CORRECTION_GAIN * correction, [0, 2, 1])
        if effects := self.effects:  # Put them back. `ahead` stays a change from the last value.
            last_rest = self.scaled[:, -1:]
            rest = effects.factors * (last_rest + ahead)
            ahead = effects.later + rest - (last_rest + effects.earlier[:, -1:])
        if not self.schema.is_relative:
            ahead = self.level + self.spread * (self.scaled[:, -1:] + ahead)

        logits, start = {}, 0
        for name, array in self.schema.forecasts.items():
            stop = start + self.statistics.inputs[array].layout.n_channels
            logits[name] = keras.layers.Flatten()(ahead[:, :, start:stop])
            if not self.schema.is_relative:
                logits[name] = self._in_target_units(logits[name], name, array)
            start = stop
        return logits

    def _in_target_units(self, ahead: KerasTensor, head: str, array: str) -> KerasTensor:
        """Undo the scaling of the input, and apply that of the target."""
        source, target = self.statistics.inputs[array], self.statistics.heads[head]
        centers, spreads = (np.tile(x, self.schema.horizon) for x in (source.center, source.spread))
        factors = (spreads / target.spread).astype(np.float32)
        offsets = ((centers - target.mean) / target.spread).astype(np.float32)
        return ahead * factors + offsets
