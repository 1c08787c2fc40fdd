"""The body for (items, features) rows: blocks that mix across the items, then within each.

Tokens are kept as (items * rows, width), item by item. Both kinds of mixing are then one plain
matrix product, with nothing to transpose between them.
"""

import keras
import tensorflow as tf

from hparam.core.space import Params
from hparam.models.activations import ACTIVATIONS
from hparam.models.dropout import dropped

_EXPANSION = 2
K = dict(norm=0, init=0.02, out=0.5)


def token_mixer(items: keras.KerasTensor, params: Params) -> keras.KerasTensor:
    """Map (rows, items, features) to tokens."""
    n_items = items.shape[1]
    tokens = keras.layers.Dense(params.width, use_bias=False)(to_tokens(items))
    tokens = ItemBias(n_items)(tokens)
    for _ in range(params.depth):
        tokens = within_items(ItemMix(n_items)(tokens), params)
    return tokens


def within_items(tokens: keras.KerasTensor, params: Params) -> keras.KerasTensor:
    """Add to each token what a small MLP, the same for every item, makes of it."""
    width = tokens.shape[-1]
    x = keras.layers.RMSNormalization()(tokens) if K["norm"] else tokens
    hidden = keras.layers.Dense(_EXPANSION * width, ACTIVATIONS[params.activation])(x)
    small = keras.initializers.VarianceScaling(K["out"])
    change = keras.layers.Dense(width, use_bias=False, kernel_initializer=small)(hidden)
    return tokens + dropped(change, params.dropout)


def to_tokens(items: keras.KerasTensor) -> keras.KerasTensor:
    return keras.ops.reshape(keras.ops.transpose(items, [1, 0, 2]), [-1, items.shape[-1]])


def pooled(tokens: keras.KerasTensor, n_items: int) -> keras.KerasTensor:
    """Return (rows, 2 * width): each feature's mean and maximum over the items."""
    by_item = keras.ops.reshape(tokens, [n_items, -1, tokens.shape[-1]])
    return keras.ops.concatenate([keras.ops.mean(by_item, 0), keras.ops.max(by_item, 0)], axis=1)


class _OnTokens(keras.Layer):  # type: ignore[misc]
    def __init__(self, n_items: int) -> None:
        super().__init__()
        self._n_items = n_items

    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int, int]:
        return input_shape


class ItemBias(_OnTokens):
    """Tells each token which item it is."""

    def build(self, input_shape: tuple[int, int]) -> None:
        shape = (self._n_items, 1, input_shape[1])
        self._bias = self.add_weight(shape, keras.initializers.RandomNormal(0, 0.3))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        by_item = tf.reshape(tokens, [self._n_items, -1, tokens.shape[1]])
        return tf.reshape(by_item + self._bias.value, [-1, tokens.shape[1]])


class ItemMix(_OnTokens):
    """Adds to each token a learnt mixture of all the row's tokens."""

    def build(self, input_shape: tuple[int, int]) -> None:
        shape = (self._n_items, self._n_items)
        self._mixture = self.add_weight(shape, keras.initializers.RandomNormal(0, K["init"]))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        keep_and_mix = tf.eye(self._n_items) + self._mixture.value
        mixed = keep_and_mix @ tf.reshape(tokens, [self._n_items, -1])
        return tf.reshape(mixed, [-1, tokens.shape[1]])
