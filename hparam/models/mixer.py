"""The body for (items, features) rows: blocks that mix across the items, then within each.

Tokens are kept as (width, rows, items). Both kinds of mixing are then plain matrix products, one
from the left and one from the right, with nothing to transpose between them.
"""

import math

import keras
import tensorflow as tf

from hparam.models.layers import ACTIVATIONS, SameShapeLayer, dropped
from hparam.settings.space import Params

_EXPANSION = 2
_N_MIXTURES = 4

Shape = tuple[int, int | None, int]


def token_mixer(items: keras.KerasTensor, params: Params) -> keras.KerasTensor:
    """Map (rows, items, features) to tokens."""
    width = _N_MIXTURES * math.ceil(params.width / _N_MIXTURES)
    tokens = ItemBias()(ItemDense(width)(to_tokens(items)))
    for _ in range(params.depth):
        tokens = within_items(ItemMix()(tokens), params)
    return tokens


def within_items(tokens: keras.KerasTensor, params: Params) -> keras.KerasTensor:
    """Add to each token what a small MLP, the same for every item, makes of it."""
    width = tokens.shape[0]
    hidden = ItemDense(int(_EXPANSION * width), has_bias=True)(tokens)
    hidden = keras.layers.Activation(ACTIVATIONS[params.activation])(hidden)
    return tokens + dropped(ItemDense(width, gain=0.5)(hidden), params.dropout)


def to_tokens(items: keras.KerasTensor) -> keras.KerasTensor:
    return keras.ops.transpose(items, [2, 0, 1])


def pooled(tokens: keras.KerasTensor) -> keras.KerasTensor:
    """Return (rows, 2 * width): each feature's mean and maximum over the items."""
    both = keras.ops.concatenate([keras.ops.mean(tokens, 2), keras.ops.max(tokens, 2)], axis=0)
    return keras.ops.transpose(both)


class ItemDense(keras.Layer):  # type: ignore[misc]
    """One linear map of the features, for every item."""

    def __init__(self, width: int, *, gain: float = 1.0, has_bias: bool = False) -> None:
        super().__init__()
        self._width, self._gain = width, gain
        self._bias = self.add_weight((width,), "zeros") if has_bias else None

    def build(self, input_shape: Shape) -> None:
        random = keras.initializers.VarianceScaling(self._gain, "fan_avg", "uniform")
        self._kernel = self.add_weight((self._width, input_shape[0]), random)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (self._width, *input_shape[1:])

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        mapped = self._kernel.value @ tf.reshape(tokens, [tokens.shape[0], -1])
        if self._bias is not None:
            mapped += self._bias.value[:, None]
        return tf.reshape(mapped, [self._width, -1, tokens.shape[2]])


class ItemBias(SameShapeLayer):
    """Tells each token which item it is."""

    def build(self, input_shape: Shape) -> None:
        width, _, n_items = input_shape
        self._bias = self.add_weight((width, 1, n_items), keras.initializers.RandomNormal(0, 0.3))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return tokens + self._bias.value


class ItemMix(SameShapeLayer):
    """Adds to each token a learnt mixture of the row's tokens.

    Each group of features has a mixture of its own, for no more arithmetic than one shared by all.
    """

    def build(self, input_shape: Shape) -> None:
        shape = (_N_MIXTURES, input_shape[2], input_shape[2])
        self._mixtures = self.add_weight(shape, keras.initializers.RandomNormal(0, 0.02))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        width, _, n_items = tokens.shape
        keep_and_mix = tf.eye(n_items) + self._mixtures.value
        mixed = tf.reshape(tokens, [_N_MIXTURES, -1, n_items]) @ keep_and_mix
        return tf.reshape(mixed, [width, -1, n_items])
