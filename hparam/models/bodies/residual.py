"""A residual conv net that keeps the grid, and in which each position gets to see all of it.

A grid too large for the `depth` blocks to cross is halved, and then restored as in a U-Net.
"""

import keras
import numpy as np
from keras import KerasTensor, ops

from hparam.models.bodies import Output, Site
from hparam.models.convolutions import convolved, flat_with_maxima
from hparam.models.layers import ACTIVATIONS, dropped
from hparam.models.tokens import grid_to_tokens, pooled
from hparam.space.parameters import Params

_MAX_UNPOOLED_SIDE = 8


def build(grid: KerasTensor, site: Site) -> Output:
    params = site.params
    hidden = convolved(_with_coordinates(grid), params.width, 3)
    hidden = _at_every_scale(hidden, params, params.width)
    if site.layout.has_target(site.schema):
        tokens = grid_to_tokens(hidden)
        return Output(pooled(tokens), tokens)

    summary = flat_with_maxima(ACTIVATIONS[params.activation](hidden))
    return Output(dropped(summary, params.dropout))


def _at_every_scale(hidden: KerasTensor, params: Params, channels: int) -> KerasTensor:
    sides = hidden.shape[1:-1]
    if max(sides) <= _MAX_UNPOOLED_SIDE:
        for _ in range(params.depth):
            hidden = _residual_block(hidden, params)
        return hidden

    wider = 2 * params.width
    coarse = convolved(ACTIVATIONS[params.activation](hidden), wider, 3, strides=2)
    coarse = keras.layers.Dense(channels)(_at_every_scale(coarse, params, wider))
    for axis in range(1, len(sides) + 1):
        coarse = ops.repeat(coarse, 2, axis=axis)
    coarse = coarse[:, *map(slice, sides)]
    return _residual_block(hidden + coarse, params)


def _residual_block(hidden: KerasTensor, params: Params) -> KerasTensor:
    activation, channels = ACTIVATIONS[params.activation], hidden.shape[-1]
    inner = dropped(activation(convolved(activation(hidden), channels, 3)), params.dropout)
    small = keras.initializers.VarianceScaling(0.25)  # The sum then grows slowly with the depth.
    return hidden + convolved(inner, channels, 3, kernel_initializer=small)


def _with_coordinates(grid: KerasTensor) -> KerasTensor:
    """Add a channel for each axis, which runs from -1 to 1, so that filters know their place."""
    axes = [np.linspace(-1, 1, side, dtype=np.float32) for side in grid.shape[1:-1]]
    places = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return ops.concatenate([grid, ops.zeros_like(grid[..., :1]) + places], axis=-1)
