"""The convolutional bodies. Each reads (rows, *grid, channels).

Stored weights are named by the order of the layers, so a body may be added but never changed.
"""

import math

import keras
import numpy as np
from keras import KerasTensor, ops

from hparam.models.layers import ACTIVATIONS, dropped
from hparam.space.parameters import Params

_MAX_FINAL_POSITIONS = {1: 16, 2: 64}
_STRIDES = {1: 4, 2: 2}
_MAX_WIDENING = 4

_FILTER_LENGTHS = (3, 11)
_MAX_FIRST_STEPS, _MAX_FINAL_STEPS = 128, 16
_MAX_UNPOOLED_SIDE = 8


def signal_net(signal: KerasTensor, params: Params) -> KerasTensor:
    """Return (rows, features): what a signal holds at every scale, pooled over time.

    A long signal is first cut into patches. Each stage halves the length, so its filters see twice
    as far. The `depth` - 1 residual layers go to the stages in turn, the cheapest first.
    """
    patches = _folded(signal, math.ceil(signal.shape[1] / _MAX_FIRST_STEPS))
    n_stages = max(math.ceil(math.log2(patches.shape[1] / _MAX_FINAL_STEPS)), 1)
    n_filters = math.ceil(params.width / len(_FILTER_LENGTHS))
    filtered = [_convolved(patches, n_filters, x, use_bias=False) for x in _FILTER_LENGTHS]
    hidden = _normalised(ops.concatenate(filtered, axis=2), params)

    summaries = [ops.mean(hidden, axis=1), ops.max(hidden, axis=1)]
    for stage in range(n_stages):
        channels = params.width * (2 if stage >= n_stages - 2 else 1)
        hidden = _normalised(_convolved(_folded(hidden, 2), channels, 3, use_bias=False), params)
        for _ in range(n_stages - 1 - stage, params.depth - 1, n_stages):
            hidden += _normalised(_convolved(hidden, channels, 3, use_bias=False), params)
        summaries += [ops.mean(hidden, axis=1), ops.max(hidden, axis=1)]
    ramp = np.linspace(-1, 1, hidden.shape[1], dtype=np.float32)[:, None]
    summaries.append(ops.mean(hidden * ramp, axis=1))  # This tells early from late.
    return keras.layers.BatchNormalization()(ops.concatenate(summaries, axis=1))


def _folded(signal: KerasTensor, n_steps: int) -> KerasTensor:
    """Make every `n_steps` steps the channels of one. On a CPU, strides are twice as slow."""
    length = math.ceil(signal.shape[1] / n_steps)
    if n_missing := length * n_steps - signal.shape[1]:
        signal = ops.pad(signal, [(0, 0), (n_missing, 0), (0, 0)])
    return ops.reshape(signal, [-1, length, n_steps * signal.shape[2]])


def residual_net(grid: KerasTensor, params: Params) -> KerasTensor:
    """Return (rows, *grid, width). Each position gets to see the whole grid.

    A grid too large for the `depth` blocks to cross is halved, and then restored as in a U-Net.
    """
    hidden = _convolved(_with_coordinates(grid), params.width, 3)
    return _at_every_scale(hidden, params, params.width)


def _at_every_scale(hidden: KerasTensor, params: Params, channels: int) -> KerasTensor:
    sides = hidden.shape[1:-1]
    if max(sides) <= _MAX_UNPOOLED_SIDE:
        for _ in range(params.depth):
            hidden = _residual_block(hidden, params)
        return hidden

    wider = min(2 * channels, 2 * params.width)
    coarse = _convolved(ACTIVATIONS[params.activation](hidden), wider, 3, strides=2)
    coarse = keras.layers.Dense(channels)(_at_every_scale(coarse, params, wider))
    for axis in range(1, len(sides) + 1):
        coarse = ops.repeat(coarse, 2, axis=axis)
    coarse = coarse[:, *map(slice, sides)]
    return _residual_block(hidden + coarse, params)


def _residual_block(hidden: KerasTensor, params: Params) -> KerasTensor:
    activation, channels = ACTIVATIONS[params.activation], hidden.shape[-1]
    inner = dropped(activation(_convolved(activation(hidden), channels, 3)), params.dropout)
    small = keras.initializers.VarianceScaling(0.25)  # The sum then grows slowly with the depth.
    return hidden + _convolved(inner, channels, 3, kernel_initializer=small)


def _with_coordinates(grid: KerasTensor) -> KerasTensor:
    """Add a channel for each axis, which runs from -1 to 1, so that filters know their place."""
    axes = [np.linspace(-1, 1, side, dtype=np.float32) for side in grid.shape[1:-1]]
    places = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return ops.concatenate([grid, ops.zeros_like(grid[..., :1]) + places], axis=-1)


def shrinking_convnet(grid: KerasTensor, params: Params) -> KerasTensor:
    """Return (rows, features) for an image, shrinking it until it is small.

    The `depth` layers after the first go to the stages in turn, the smallest and cheapest first.
    """
    n_axes = len(grid.shape) - 2
    stride = _STRIDES[n_axes]
    sides = grid.shape[1:-1]
    n_stages = 0
    while math.prod(sides) > _MAX_FINAL_POSITIONS[n_axes]:
        sides = [math.ceil(side / stride) for side in sides]
        n_stages += 1

    hidden = grid if n_stages else _conv(grid, params.width, params)
    for stage in range(n_stages):
        channels = params.width * min(2**stage, _MAX_WIDENING)
        size = stride + 1 if stage else 2 * stride + 1
        hidden = _conv(hidden, channels, params, size=size, strides=stride)
        for _ in range(n_stages - 1 - stage, params.depth - 1, n_stages):
            hidden = hidden + _conv(hidden, channels, params)
    if n_stages == 0:
        for _ in range(params.depth - 1):
            hidden = hidden + _conv(hidden, params.width, params)
    return flat_with_maxima(hidden)


def full_size_convnet(grid: KerasTensor, params: Params) -> KerasTensor:
    """Return (rows, *grid, width). Only the models of formats 1 to 3 have this body."""
    sides = grid.shape[1:-1]
    hidden = _conv(grid, params.width, params)
    for layer in range(params.depth):
        # A growing dilation gives a few layers a long receptive field on a sequence.
        rate = min(3 ** (layer + 1), max(sides[0] // 4, 1)) if len(sides) == 1 else 1
        hidden = hidden + _conv(hidden, params.width, params, dilation_rate=rate)
    return hidden


def flat_with_maxima(hidden: KerasTensor) -> KerasTensor:
    """Join the flattened map with its global max pooling."""
    maxima = ops.max(hidden, axis=list(range(1, len(hidden.shape) - 1)))
    return ops.concatenate([keras.layers.Flatten()(hidden), maxima], axis=1)


def _normalised(x: KerasTensor, params: Params) -> KerasTensor:
    return ACTIVATIONS[params.activation](keras.layers.BatchNormalization()(x))


def _conv(
    x: KerasTensor, channels: int, params: Params, size: int = 3, **options: int
) -> KerasTensor:
    return _convolved(x, channels, size, activation=ACTIVATIONS[params.activation], **options)


def _convolved(x: KerasTensor, channels: int, size: int, **options: object) -> KerasTensor:
    kind = keras.layers.Conv1D if len(x.shape) == 3 else keras.layers.Conv2D
    return kind(channels, size, padding="same", **options)(x)
