"""The part of a forecast that reads what is known ahead, such as promotions and the calendar.

One small MLP, which all the steps of the window and the horizon share, gives each step a factor and
an offset. Their effects are taken out of the window, and put back into the forecast of the rest.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

import keras
import numpy as np
from keras import KerasTensor, ops
from numpy.typing import NDArray

from hparam.models.encoders import Parts
from hparam.models.layers import ACTIVATIONS, starting_at_zero
from hparam.space.architecture import Architecture

Channels = Mapping[str, list[KerasTensor]]
"""The parts of each input, as (rows, steps, channels)."""

_N_FEATURES = 2
_OFFSET_GAIN = 0.2  # What a factor can explain then goes to it, and holds for series of any size.
_GATE_GAIN = 3  # A gate then shuts before the exponential has flattened its gradient.
_MIN_MEAN_FACTOR = 0.05
_MAX_LOG_FACTOR = 15.0
_MAX_HEIGHT = 10  # As a multiple of the usual one. A flatter window's gradients would swamp all.
_TINY = 1e-6


class Known(NamedTuple):
    steps: KerasTensor
    """(rows, steps, features), over the window and the horizon."""
    earlier: KerasTensor
    """A few features of each step of the window, for the body: (rows, steps, features)."""
    later: KerasTensor
    """Those of the steps ahead, for the trunk: (rows, features)."""

    @classmethod
    def of(cls, architecture: Architecture, channels: Channels) -> Self:
        """Describe each step by its known values, and by the other inputs' last step.

        That has the series' group, and whatever never changes within it. The known values of a
        step's neighbours, as on the eve of a holiday, bypass the MLP, which would overfit to them.
        """
        schema, params = architecture.schema, architecture.params
        assert schema.windows
        known = parts_of(channels, schema.known)
        context = [x[:, -1:] for x in parts_of(channels, without=schema.known)]

        activation = ACTIVATIONS[params.activation]
        hidden = keras.layers.Dense(params.width)(ops.concatenate(known, axis=2))
        if context:
            hidden += keras.layers.Dense(params.width)(ops.concatenate(context, axis=2))
        hidden = activation(hidden)
        hidden += keras.layers.Dense(params.width, activation)(hidden)

        listed = parts_of(channels, schema.known, without=schema.calendars)
        steps = ops.concatenate([hidden, *map(_with_neighbours, listed)], axis=2)
        few, window = keras.layers.Dense(_N_FEATURES)(steps), schema.windows.window
        return cls(steps, few[:, :window], keras.layers.Flatten()(few[:, window:]))


def parts_of(
    channels: Channels, names: Collection[str] | None = None, *, without: Collection[str] = ()
) -> list[KerasTensor]:
    """Return the parts of some inputs, or else of all, in the inputs' order."""
    chosen = [x for x in channels if (names is None or x in names) and x not in without]
    return [part for name in chosen for part in channels[name]]


def _with_neighbours(x: KerasTensor) -> KerasTensor:
    padded = ops.pad(x, [(0, 0), (1, 1), (0, 0)])
    return ops.concatenate([padded[:, :-2], x, padded[:, 2:]], axis=2)


class Effects(NamedTuple):
    """What the known inputs add to each step, in the units of the scaled window. It starts at 0."""

    earlier: KerasTensor
    """(rows, window, channels). It is 0 where a gap was filled."""
    later: KerasTensor
    factors: KerasTensor
    """`later` and `factors` are (rows, horizon, channels). The window's mean factor is 1."""

    @classmethod
    def of(cls, architecture: Architecture, known: Known, inputs: Mapping[str, Parts]) -> Self:
        """A factor multiplies the window's level, which lies `height` above zero."""
        pasts = [inputs[name] for name in architecture.schema.forecasts.values()]
        height, presence = (
            ops.concatenate([parts[name] for parts in pasts], axis=2)
            for name in ("height", "presence")
        )
        window, n_channels = presence.shape[1:]
        weights = presence + _TINY  # In a window without values, all the steps count.
        weights /= ops.sum(weights, axis=1, keepdims=True)

        def mean(x: KerasTensor) -> KerasTensor:
            return ops.sum(x[:, :window] * weights, axis=1, keepdims=True)

        swings = _swings(architecture)
        logs, gates = (starting_at_zero(n_channels)(known.steps) * swings for _ in range(2))
        factors = ops.exp(ops.clip(logs, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))
        factors *= ops.relu(1 + _GATE_GAIN * gates)  # An exponential alone would never reach 0.
        factors /= ops.maximum(mean(factors), _MIN_MEAN_FACTOR)
        offsets = _OFFSET_GAIN * starting_at_zero(n_channels)(known.steps) * factors

        limits = _MAX_HEIGHT / swings
        height = ops.maximum(ops.minimum(height, limits), -limits)
        effects = height * (factors - 1) + offsets - mean(offsets) * factors
        return cls(effects[:, :window] * presence, effects[:, window:], factors[:, window:])


def _swings(architecture: Architecture) -> NDArray[np.float32]:
    """Return each channel's. A series that stays near its level needs factors near 1."""
    statistics, forecasts = architecture.statistics, architecture.schema.forecasts
    swings = np.array([statistics.heads[name].swing for name in forecasts], np.float32)
    swings = np.maximum(swings, _TINY)  # LiteRT's converter gives a product with 0 no rows.
    return swings.repeat([statistics.inputs[x].layout.n_channels for x in forecasts.values()])
