"""Activations by name, built from operations that every serving runtime has."""

from collections.abc import Callable
from typing import Any

from keras import ops

from hparam.settings.space import Activation


def _gelu(x: Any) -> Any:
    """The usual tanh approximation, written with one sigmoid to take fewer passes over memory."""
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
