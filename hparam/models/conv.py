"""The body for images and long sequences: a small residual convolutional net."""

import math

import keras

from hparam.models.layers import ACTIVATIONS
from hparam.settings.space import Params

_MOST_FINAL_POSITIONS = {1: 16, 2: 64}
_STRIDES = {1: 4, 2: 2}
_MOST_WIDENING = 4


def shrinking_convnet(grid: keras.KerasTensor, params: Params) -> keras.KerasTensor:
    """Map (rows, *grid, channels) to (rows, features), shrinking the grid until it is small.

    The `depth` layers after the first are dealt out from the smallest, cheapest grid upwards.
    """
    n_axes = len(grid.shape) - 2
    stride, sides, n_stages = _STRIDES[n_axes], grid.shape[1:-1], 0
    while math.prod(sides) > _MOST_FINAL_POSITIONS[n_axes]:
        sides, n_stages = [math.ceil(side / stride) for side in sides], n_stages + 1

    hidden = grid if n_stages else _conv(grid, params.width, params)
    for stage in range(n_stages):
        channels = params.width * min(2**stage, _MOST_WIDENING)
        size = stride + 1 if stage else 2 * stride + 1
        hidden = _conv(hidden, channels, params, size=size, strides=stride)
        for _ in range(n_stages - 1 - stage, params.depth - 1, n_stages):
            hidden = hidden + _conv(hidden, channels, params)
    for _ in range(0 if n_stages else params.depth - 1):
        hidden = hidden + _conv(hidden, params.width, params)

    # What is where, and what is anywhere.
    anywhere = keras.ops.max(hidden, axis=list(range(1, n_axes + 1)))
    return keras.ops.concatenate([keras.layers.Flatten()(hidden), anywhere], axis=1)


def full_size_convnet(grid: keras.KerasTensor, params: Params) -> keras.KerasTensor:
    """Map (rows, *grid, channels) to (rows, positions, width), for heads on the same grid."""
    sides = grid.shape[1:-1]
    hidden = _conv(grid, params.width, params)
    for layer in range(params.depth):
        # Ever wider gaps let a few layers see far along a sequence.
        gap = min(3 ** (layer + 1), max(sides[0] // 4, 1)) if len(sides) == 1 else 1
        hidden = hidden + _conv(hidden, params.width, params, dilation_rate=gap)
    return keras.ops.reshape(hidden, [-1, math.prod(sides), params.width])


def _conv(
    x: keras.KerasTensor, channels: int, params: Params, size: int = 3, **options: int
) -> keras.KerasTensor:
    kind = keras.layers.Conv1D if len(x.shape) == 3 else keras.layers.Conv2D
    activation = ACTIVATIONS[params.activation]
    return kind(channels, size, padding="same", activation=activation, **options)(x)
