"""What the convolutional bodies share. Each function takes (rows, *grid, channels)."""

import keras
from keras import KerasTensor, ops

from hparam.models.layers import ACTIVATIONS
from hparam.space.parameters import Params


def flat_with_maxima(hidden: KerasTensor) -> KerasTensor:
    """Join the flattened map with its global max pooling."""
    maxima = ops.max(hidden, axis=list(range(1, len(hidden.shape) - 1)))
    return ops.concatenate([keras.layers.Flatten()(hidden), maxima], axis=1)


def activated_conv(
    x: KerasTensor, channels: int, params: Params, size: int = 3, **options: int
) -> KerasTensor:
    return convolved(x, channels, size, activation=ACTIVATIONS[params.activation], **options)


def convolved(x: KerasTensor, channels: int, size: int, **options: object) -> KerasTensor:
    kind = keras.layers.Conv1D if len(x.shape) == 3 else keras.layers.Conv2D
    return kind(channels, size, padding="same", **options)(x)
