"""The MLP, which is the body for flat rows and joins the results of the other bodies.

It can hold the models of several folds side by side. Its rows then come in one run for each fold,
and within that in one run for each member.
"""

import math
from dataclasses import dataclass
from functools import partial

import keras
import tensorflow as tf

from hparam.models.layers import ACTIVATIONS, dropped, per_fold, precision_for
from hparam.settings.space import Activation, Params

_FIRST_BIAS = 0.1


@dataclass(frozen=True, slots=True)
class Stack:
    """How many folds' models the layers hold, and the precision of their products in training."""

    n_folds: int = 1
    precision: str = "float32"


def residual_mlp(
    features: keras.KerasTensor, params: Params, stack: Stack, *, may_start_at_zero: bool
) -> keras.KerasTensor:
    """Return (folds * members * rows, width). Each layer after the first is residual.

    Features that all start at 0 would get no gradient, unless the first layer has a bias.
    """
    dense = partial(Dense, params.width, params.activation, stack)
    features = Members(params.members, stack.n_folds)(features) if params.members > 1 else features
    hidden = dense(bias_deviation=_FIRST_BIAS if may_start_at_zero else 0.0)(features)
    if params.depth == 1:
        return dropped(hidden, params.dropout)

    # The skip path has no dropout, because its noise would reach every later layer.
    for _ in range(params.depth - 1):
        hidden = hidden + dropped(dense()(hidden), params.dropout)
    return hidden


class Dense(keras.Layer):  # type: ignore[misc]
    """A dense layer for each fold. Stored models find their weights by this class's name."""

    def __init__(
        self, width: int, activation: Activation, stack: Stack, bias_deviation: float = 0.0
    ) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        self._width, self._stack, self._bias_deviation = width, stack, bias_deviation

    def build(self, input_shape: tuple[int, int]) -> None:
        n_folds, shape = self._stack.n_folds, (input_shape[1], self._width)
        limit = math.sqrt(6 / sum(shape))  # Glorot's, for each fold's own matrix.
        uniform = keras.initializers.RandomUniform(-limit, limit)
        self._kernel = self.add_weight(per_fold(shape, n_folds), uniform)
        normal = keras.initializers.RandomNormal(0, self._bias_deviation)
        self._bias = self.add_weight((n_folds * self._width,), normal)

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self._width)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        n_folds, n_inputs = self._stack.n_folds, x.shape[1]
        allowed = self._stack.precision if training else "float32"
        precision = precision_for(min(n_inputs, self._width), allowed)

        # Even one matrix is multiplied as a stack, for which oneDNN has faster kernels.
        rows = tf.cast(tf.reshape(x, [n_folds, -1, n_inputs]), precision)
        kernels = tf.cast(tf.reshape(self._kernel.value, [n_folds, n_inputs, -1]), precision)
        biases = tf.reshape(self._bias.value, [n_folds, 1, -1])
        sums = tf.cast(tf.matmul(rows, kernels), tf.float32) + biases
        return self.activation(tf.reshape(sums, [-1, self._width]))


class Members(keras.Layer):  # type: ignore[misc]
    """Copies the batch once per member, each with its own learnt scales that start at ±1.

    One MLP then acts as an ensemble, with few extra weights. This is TabM-mini.
    """

    def __init__(self, n_members: int, n_folds: int = 1) -> None:
        super().__init__()
        self._n_members, self._n_folds = n_members, n_folds

    def build(self, input_shape: tuple[int, int]) -> None:
        def signs(shape: tuple[int, ...], dtype: str) -> tf.Tensor:
            return tf.sign(keras.initializers.RandomNormal()(shape, dtype))

        self._scales = self.add_weight((self._n_folds * self._n_members * input_shape[1],), signs)

    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int | None, int]:
        return (None, input_shape[1])

    def call(self, x: tf.Tensor) -> tf.Tensor:
        n_features = x.shape[1]
        scales = tf.reshape(self._scales.value, [self._n_folds, self._n_members, 1, n_features])
        rows = tf.reshape(x, [self._n_folds, 1, -1, n_features])
        return tf.reshape(rows * scales, [-1, n_features])
