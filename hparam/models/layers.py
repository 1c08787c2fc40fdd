"""Activations, dropout and the layout of folds, which every body uses."""

import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from hparam.space.parameters import Activation

_MIN_BFLOAT16_SIDE = 128
_MASK_VALUES = 2**16
_N_MASKS = (256, 1024)


def _gelu(x: Any) -> Any:
    """Return GELU's tanh approximation. Written with one sigmoid, it reads memory less often."""
    return x * ops.sigmoid(x * (1.5957691 + 0.0713548 * ops.square(x)))


ACTIVATIONS: dict[Activation, Callable[[Any], Any]] = {
    "relu": ops.relu,
    "elu": ops.elu,
    "gelu": _gelu,
    "silu": lambda x: x * ops.sigmoid(x),
    "leaky_relu": ops.leaky_relu,
    "swish5": lambda x: x * ops.sigmoid(5 * x),
    "selu": ops.selu,
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "tanh": ops.tanh,
}
"""They use only operations that every serving runtime has."""


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _relu_of_bfloat16(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """A bfloat16 has the sign of the int16 with its bits, which a CPU tests five times as fast."""
    bits = tf.nn.relu(tf.bitcast(x, tf.int16))

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        return tf.bitcast(tf.bitcast(upstream, tf.int16) * tf.minimum(bits, 1), tf.bfloat16)

    return tf.bitcast(bits, tf.bfloat16), gradient


def activation_in(precision: str, name: Activation) -> Callable[[Any], Any]:
    """Return an activation for values of this precision. CPUs have only products in bfloat16."""
    if precision == "float32" or tf.config.get_visible_devices("GPU"):
        return ACTIVATIONS[name]
    if name == "relu":
        return lambda x: _relu_of_bfloat16(x)
    return lambda x: ACTIVATIONS[name](tf.cast(x, tf.float32))


def product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Multiply two matrices as stacks of one, for which oneDNN has faster kernels."""
    return tf.squeeze(tf.expand_dims(left, 0) @ tf.expand_dims(right, 0), 0)


def per_fold(shape: tuple[int, ...], n_folds: int) -> tuple[int, ...]:
    """Return the shape of a weight that each fold has its own copy of.

    In every weight, one fold's values follow another's. Biases stay flat, so they do not decay.
    """
    if len(shape) == 1:
        return (n_folds * shape[0],)
    return (n_folds, *shape) if n_folds > 1 else shape


def precision_for(side: int, allowed: str | None) -> str:
    """Return the precision for a product with weights whose shorter side is this long.

    With narrow weights, converting to bfloat16 and back costs more than the product saves.
    """
    return "bfloat16" if allowed == "bfloat16" and side >= _MIN_BFLOAT16_SIDE else "float32"


class SameShapeLayer(keras.Layer):  # type: ignore[misc]
    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def dropped(x: keras.KerasTensor, rate: float) -> keras.KerasTensor:
    return Dropout(rate)(x) if rate else x


class Dropout(SameShapeLayer):
    """Dropout that gives each row one of a fixed set of masks.

    On a CPU, a random number for each unit would cost as much as the layer itself.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._key = random.getrandbits(31)
        counter_and_key = keras.initializers.Constant([0, 0, self._key])
        self._philox = self.add_weight((3,), counter_and_key, "int64", trainable=False)

    def build(self, input_shape: tuple[int, ...]) -> None:
        n_masks = int(np.clip(_MASK_VALUES // input_shape[-1], *_N_MASKS))
        n_dropped = min(round(self.rate * n_masks), n_masks - 1)
        columns = np.full((n_masks, input_shape[-1]), n_masks / (n_masks - n_dropped), np.float32)
        columns[:n_dropped] = 0
        masks = np.random.default_rng(self._key).permuted(columns, axis=0)
        self.masks = tf.Variable(masks, trainable=False)
        """They follow from the seed and never change, so nothing stores them."""

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return x

        draws = tf.raw_ops.StatefulUniformFullInt(
            resource=self._philox.value.handle,
            algorithm=tf.constant(tf.random.Algorithm.PHILOX.value, tf.int64),
            shape=tf.shape(x)[:-1],
            dtype=tf.int32,
        )
        return x * tf.gather(self.masks, tf.cast(draws, tf.int64) % self.masks.shape[0])


def starting_at_zero(n_outputs: int) -> keras.Layer:
    return keras.layers.Dense(n_outputs, kernel_initializer="zeros")
