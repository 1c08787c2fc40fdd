"""The layers for a token at each position of a grid.

Tokens have the shape (width, rows, items). Mixing within items and across items are then plain
matrix products, one from the left and one from the right, with no transpose between them.
"""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from hparam.models.layers import SameShapeLayer, activation_in, dropped, product
from hparam.space.parameters import Params

_EXPANSION = 2
N_MIXTURES = 4
POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16"}  # Weights stay float32.

Shape = tuple[int, int | None, int]


def within_items(
    tokens: keras.KerasTensor,
    params: Params,
    precision: str = "float32",
    beside: Sequence[keras.KerasTensor] = (),
) -> keras.KerasTensor:
    """Apply a small residual MLP to each token, with the same weights for every item.

    The MLP also reads the features that are `beside` the token.
    """
    width, policy = tokens.shape[0], POLICIES[precision]
    activation = activation_in(precision, params.activation)
    hidden = ItemDense(_EXPANSION * width, has_bias=True, dtype=policy)([tokens, *beside])
    hidden = keras.layers.Activation(activation, dtype=policy)(hidden)
    return tokens + dropped(ItemDense(width, gain=0.5, dtype=policy)([hidden]), params.dropout)


def to_tokens(items: keras.KerasTensor) -> keras.KerasTensor:
    return keras.ops.transpose(items, [2, 0, 1])


def grid_to_tokens(hidden: keras.KerasTensor) -> keras.KerasTensor:
    """Turn (rows, *grid, width) into tokens."""
    *grid, width = hidden.shape[1:]
    return to_tokens(keras.ops.reshape(hidden, [-1, math.prod(grid), width]))


def pooled(tokens: keras.KerasTensor) -> keras.KerasTensor:
    """Return (rows, 2 * width): each feature's mean and maximum over the items."""
    both = keras.ops.concatenate([keras.ops.mean(tokens, 2), keras.ops.max(tokens, 2)], axis=0)
    return keras.ops.transpose(both)


class ItemDense(keras.Layer):  # type: ignore[misc]
    """One linear map, for every item, of its features in a list of tokens."""

    def __init__(
        self, width: int, *, dtype: str, gain: float = 1.0, has_bias: bool = False
    ) -> None:
        super().__init__(dtype=dtype)
        self._width, self._gain = width, gain
        self._bias = self.add_weight((width,), "zeros") if has_bias else None

    def build(self, input_shape: list[Shape]) -> None:
        random = keras.initializers.VarianceScaling(self._gain, "fan_avg", "uniform")
        n_features = sum(shape[0] for shape in input_shape)
        self._kernel = self.add_weight((self._width, n_features), random)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return (self._width, *input_shape[0][1:])

    def call(self, parts: list[tf.Tensor]) -> tf.Tensor:
        kernel, features = self._kernel.value, [tf.reshape(x, [x.shape[0], -1]) for x in parts]
        if self._bias is not None:  # A feature that is always 1 costs less than adding to each sum.
            kernel = tf.concat([kernel, tf.expand_dims(self._bias.value, 1)], 1)
            features.append(tf.ones([1, tf.shape(features[0])[1]], features[0].dtype))
        mapped = product(kernel, tf.concat(features, 0))
        return tf.reshape(mapped, [self._width, -1, parts[0].shape[2]])


class ItemBias(SameShapeLayer):
    """Adds a learnt position embedding to each item's token."""

    def build(self, input_shape: Shape) -> None:
        width, _, n_items = input_shape
        self._bias = self.add_weight((width, 1, n_items), keras.initializers.RandomNormal(0, 0.3))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return tokens + self._bias.value


class ItemMix(SameShapeLayer):
    """Gives each item a learnt mixture of the row's tokens, plus its own if `is_residual`.

    Each group of features has its own mixture, which costs no more arithmetic than a shared one.
    """

    def __init__(self, *, dtype: str, is_residual: bool = False) -> None:
        super().__init__(dtype=dtype)
        self.is_residual = is_residual

    def build(self, input_shape: Shape) -> None:
        shape = (N_MIXTURES, input_shape[2], input_shape[2])
        self._mixtures = self.add_weight(shape, keras.initializers.RandomNormal(0, 0.02))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        width, _, n_items = tokens.shape
        mixtures = self._mixtures.value
        if self.is_residual:
            mixtures = tf.eye(n_items, dtype=tokens.dtype) + mixtures
        mixed = tf.reshape(tokens, [N_MIXTURES, -1, n_items]) @ mixtures
        return tf.reshape(mixed, [width, -1, n_items])
