"""The body for flat rows: a residual multilayer perceptron."""

from typing import Any

import keras
import tensorflow as tf

from hparam.models.layers import ACTIVATIONS, dropped
from hparam.settings.space import Params

_FIRST_BIAS = 0.1


def residual_mlp(
    features: keras.KerasTensor, params: Params, *, may_start_at_zero: bool
) -> keras.KerasTensor:
    """Return (rows * members, width). Each layer but the first adds to what came before it.

    Features that all start at 0 would get no gradient, unless the first layer has a bias.
    """

    def layer(x: keras.KerasTensor, bias: Any = "zeros") -> keras.KerasTensor:
        activation = ACTIVATIONS[params.activation]
        return keras.layers.Dense(params.width, activation, bias_initializer=bias)(x)

    features = Members(params.members)(features) if params.members > 1 else features
    bias = keras.initializers.RandomNormal(0, _FIRST_BIAS) if may_start_at_zero else "zeros"
    hidden = layer(features, bias)
    if params.depth == 1:
        return dropped(hidden, params.dropout)

    # Dropout spares the trunk, where its noise would pass through every later layer.
    for _ in range(params.depth - 1):
        hidden = hidden + dropped(layer(hidden), params.dropout)
    return hidden


class Members(keras.Layer):  # type: ignore[misc]
    """Copies the batch once per member, each with learnt scales of its own that start at ±1.

    One MLP then acts as an ensemble, for little more than the weights of one. This is TabM-mini.
    """

    def __init__(self, n_members: int) -> None:
        super().__init__()
        self._n_members = n_members

    def build(self, input_shape: tuple[int, int]) -> None:
        def signs(shape: tuple[int, ...], dtype: str) -> tf.Tensor:
            return tf.sign(keras.initializers.RandomNormal()(shape, dtype))

        self._scales = self.add_weight((self._n_members * input_shape[1],), signs)

    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int | None, int]:
        return (None, input_shape[1])

    def call(self, x: tf.Tensor) -> tf.Tensor:
        scales = tf.reshape(self._scales.value, [self._n_members, 1, -1])
        return tf.reshape(x * scales, [-1, x.shape[1]])
