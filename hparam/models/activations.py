"""Activations by name, built from operations that every serving runtime has."""

from collections.abc import Callable

import tensorflow as tf

from hparam.core.space import Activation


def _gelu(x: tf.Tensor) -> tf.Tensor:
    """The usual tanh approximation, written with one sigmoid to take fewer passes over memory."""
    return x * tf.sigmoid(x * (1.5957691 + 0.0713548 * tf.square(x)))


ACTIVATIONS: dict[Activation, Callable[[tf.Tensor], tf.Tensor]] = {
    "relu": tf.nn.relu,
    "elu": tf.nn.elu,
    "gelu": _gelu,
    "silu": lambda x: x * tf.sigmoid(x),
    "leaky_relu": tf.nn.leaky_relu,
    "swish5": lambda x: x * tf.sigmoid(5 * x),
    "selu": tf.nn.selu,
    "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "tanh": tf.tanh,
}
