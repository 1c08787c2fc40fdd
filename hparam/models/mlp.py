"""The body for flat rows: a residual multilayer perceptron."""

import keras

from hparam.core.space import Params
from hparam.models.activations import ACTIVATIONS
from hparam.models.dropout import ByteDropout


def residual_mlp(features: keras.KerasTensor, params: Params) -> keras.KerasTensor:
    """Return (rows, width). Each of `depth` layers but the first adds to what came before it."""

    def layer(x: keras.KerasTensor) -> keras.KerasTensor:
        return keras.layers.Dense(params.width, ACTIVATIONS[params.activation])(x)

    def dropped(x: keras.KerasTensor) -> keras.KerasTensor:
        return ByteDropout(params.dropout)(x) if params.dropout else x

    hidden = layer(features)
    if params.depth == 1:
        return dropped(hidden)

    # Dropout spares the trunk, where its noise would pass through every later layer.
    for _ in range(params.depth - 1):
        hidden = hidden + dropped(layer(hidden))
    return hidden
