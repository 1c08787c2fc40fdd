"""Takes a precise array from float64 to float32 and back, without losing its variation.

It is centred and scaled on its way in, and restored on its way out. All between is float32.
Keras's operations would round float64 to float32, but for the few that are used here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from hparam.schema.kinds import Floats, Tensor
from hparam.schema.statistics import HeadStatistics, InputStatistics, Knots
from hparam.space.architecture import Architecture


@dataclass(frozen=True, slots=True)
class Centring:
    """A centred value counts how many of `unit` the raw one is above `origin`."""

    origin: Floats
    unit: Floats

    @classmethod
    def of_input(cls, statistics: InputStatistics) -> Self:
        """Return the centring of an input's rows, in their own shape."""
        shape = statistics.layout.channel_shape or (1,)
        units = [spread or 1.0 for spread in statistics.spread]
        return cls(np.reshape(statistics.center, shape), np.reshape(units, shape))

    def centred(self, raw: Tensor) -> Tensor:
        return ops.cast(_rescaled(raw, 1 / self.unit, -self.origin / self.unit), "float32")

    def restored(self, centred: Tensor, is_kept: Tensor) -> Tensor:
        """Return float64. An element that is not kept must be 0, and stays so."""
        return weighted_sum([centred, is_kept], [self.unit, self.origin])


def float32_input(
    name: str, architecture: Architecture, raw: Tensor
) -> tuple[Tensor, InputStatistics]:
    """Return a numeric input as float32, centred if it is precise, and the statistics of that."""
    own = architecture.binned.inputs[name]
    if not architecture.schema.arrays[name].is_precise:
        return ops.cast(raw, "float32"), own

    centring = Centring.of_input(own)
    origins, units = centring.origin.ravel(), centring.unit.ravel()
    knots = [
        Knots(column=x.column, values=((x.values - origins[x.column]) / units[x.column]).tolist())
        for x in own.knots
    ]
    changes = {"center": [0.0] * len(units), "spread": (own.spread / units).tolist()}
    return centring.centred(raw), own.model_copy(update=changes | {"knots": knots})


def float32_head(name: str, architecture: Architecture) -> tuple[Centring | None, HeadStatistics]:
    """Return the centring of a precise head's (rows, elements), and its statistics after that."""
    schema, own = architecture.schema, architecture.statistics.heads[name]
    if not schema.arrays[schema.heads[name].array].is_precise:
        return None, own

    origin, unit = np.array(own.mean), np.array(own.spread)
    if name in schema.forecasts:  # It continues its past.
        past = Centring.of_input(architecture.statistics.inputs[schema.forecasts[name]])
        origin, unit = (np.tile(x.ravel(), schema.horizon) for x in (past.origin, past.unit))
    mean, spread = (own.mean - origin) / unit, own.spread / unit
    changes = {"mean": mean.tolist(), "spread": spread.tolist()}
    return Centring(origin, unit), own.model_copy(update=changes)


def weighted_sum(tensors: Sequence[Tensor], weights: Sequence[ArrayLike]) -> Tensor:
    """Return the sum in float64. A weight is one number, or one for each place on the last axis."""
    terms = [_rescaled(x, weight, 0.0) for x, weight in zip(tensors, weights, strict=True)]
    return ops.sum(ops.stack(terms), axis=0)


def _rescaled(x: Tensor, scale: ArrayLike, offset: ArrayLike) -> Tensor:
    # Keras keeps all the digits of an array, but not those of a plain number.
    scale, offset = np.atleast_1d(scale, offset)
    return keras.layers.Rescaling(scale, offset, dtype="float64")(x)
