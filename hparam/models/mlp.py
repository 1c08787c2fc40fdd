"""The body for flat rows: a residual multilayer perceptron."""

import keras

from hparam.core.space import Params
from hparam.models.activations import ACTIVATIONS
from hparam.models.dropout import ByteDropout


def residual_mlp(features: keras.KerasTensor, params: Params) -> keras.KerasTensor:
    """Return (rows, width). Each of `depth` layers but the first adds to what came before it."""

    def layer(x: keras.KerasTensor) -> keras.KerasTensor:
        x = keras.layers.Dense(params.width, ACTIVATIONS[params.activation])(x)
        return ByteDropout(params.dropout)(x) if params.dropout else x

    hidden = layer(features)
    for _ in range(params.depth - 1):
        hidden = hidden + layer(hidden)
    return hidden
