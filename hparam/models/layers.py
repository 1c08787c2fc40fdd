"""Activations and dropout, which every body uses."""

import math
import random
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from hparam.settings.space import Activation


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


class SameShapeLayer(keras.Layer):  # type: ignore[misc]
    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def dropped(x: keras.KerasTensor, rate: float) -> keras.KerasTensor:
    return ByteDropout(rate)(x) if rate else x


class ByteDropout(SameShapeLayer):
    """Dropout that draws one random byte per unit, where Keras draws a float.

    On a CPU, random numbers cost as much as the layer itself. `rate` is rounded to 256ths.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._threshold = min(round(rate * 256), 255)
        counter_and_key = keras.initializers.Constant([0, 0, random.getrandbits(31)])
        self._philox = self.add_weight((3,), counter_and_key, "int64", trainable=False)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return x

        size = x.shape[-1]
        n_words = math.ceil(size / 4)
        words = tf.raw_ops.StatefulUniformFullInt(
            resource=self._philox.value.handle,
            algorithm=tf.constant(tf.random.Algorithm.PHILOX.value, tf.int64),
            shape=[tf.size(x) // size, n_words],
            dtype=tf.int32,
        )
        noise = tf.reshape(tf.bitcast(words, tf.uint8), [-1, 4 * n_words])[:, :size]
        noise = tf.reshape(noise, tf.shape(x)) if x.shape.rank > 2 else noise
        return x * (tf.cast(noise >= self._threshold, x.dtype) * (256 / (256 - self._threshold)))
