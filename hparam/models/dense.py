"""Dense layers that can hold the models of several folds side by side.

Their rows then come in one run for each fold, and within that in one run for each member.
"""

import math
from dataclasses import dataclass

import keras
import tensorflow as tf

from hparam.models.layers import ACTIVATIONS, per_fold, precision_for
from hparam.space.parameters import Activation

_FIRST_BIAS = 0.1


@dataclass(frozen=True, slots=True)
class Stack:
    """How many folds' models the layers hold, and the precision of their products in training."""

    n_folds: int = 1
    precision: str = "float32"

    def products(self, rows: tf.Tensor, kernels: tf.Tensor, *, training: bool) -> tf.Tensor:
        """Multiply each fold's run of rows by its kernel. Return (folds, rows, outputs)."""
        n_inputs, n_outputs = kernels.shape[-2:]
        precision = precision_for(min(n_inputs, n_outputs), self.precision if training else None)

        # Even one matrix is multiplied as a stack, for which oneDNN has faster kernels.
        left = tf.cast(tf.reshape(rows, [self.n_folds, -1, n_inputs]), precision)
        right = tf.cast(tf.reshape(kernels, [self.n_folds, n_inputs, n_outputs]), precision)
        return tf.cast(left @ right, tf.float32)


class Dense(keras.Layer):  # type: ignore[misc]
    """A dense layer for each fold. Stored models find their weights by this class's name."""

    def __init__(
        self, width: int, activation: Activation, stack: Stack, *, may_start_at_zero: bool = False
    ) -> None:
        """Inputs that all start at 0 would get no gradient, so the bias then starts at random."""
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        self.width, self.stack = width, stack
        self._bias_deviation = _FIRST_BIAS if may_start_at_zero else 0.0

    def build(self, input_shape: tuple[int, int]) -> None:
        n_folds, shape = self.stack.n_folds, (input_shape[1], self.width)
        limit = math.sqrt(6 / sum(shape))  # Glorot's, for each fold's own matrix.
        uniform = keras.initializers.RandomUniform(-limit, limit)
        self.kernel = self.add_weight(per_fold(shape, n_folds), uniform)
        normal = keras.initializers.RandomNormal(0, self._bias_deviation)
        self._bias = self.add_weight((n_folds * self.width,), normal)

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self.width)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.activated(self.stack.products(x, self.kernel.value, training=training))

    def activated(self, products: tf.Tensor) -> tf.Tensor:
        """Finish the layer, given the products of each fold's rows with its kernel."""
        n_folds = self.stack.n_folds
        biases = tf.reshape(self._bias.value, [n_folds, 1, self.width])
        sums = tf.reshape(products, [n_folds, -1, self.width]) + biases
        return self.activation(tf.reshape(sums, [-1, self.width]))


class Members(keras.Layer):  # type: ignore[misc]
    """Applies the first layer once per member, each with learnt input scales that start at random.

    One MLP then acts as an ensemble, with few extra weights. This is TabM-mini.
    """

    def __init__(self, first: Dense, n_members: int) -> None:
        super().__init__()
        self.first, self._n_members = first, n_members

    def build(self, input_shape: tuple[int, int]) -> None:
        n_scales = self.first.stack.n_folds * self._n_members * input_shape[1]
        self.scales = self.add_weight((n_scales,), keras.initializers.RandomNormal(0, 1))
        self.first.build(input_shape)

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self.first.width)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        # Scaling copies of the kernel is the same as scaling copies of the rows, and far less work.
        stack, n_members, width = self.first.stack, self._n_members, self.first.width
        scales = tf.reshape(self.scales.value, [stack.n_folds, n_members, -1])
        scales = tf.reshape(tf.transpose(scales, [0, 2, 1]), [-1, n_members, 1])
        kernels = scales * tf.reshape(self.first.kernel.value, [-1, 1, width])

        side_by_side = tf.reshape(kernels, [stack.n_folds, x.shape[1], n_members * width])
        products = stack.products(x, side_by_side, training=training)
        by_member = tf.reshape(products, [stack.n_folds, -1, n_members, width])
        return self.first.activated(tf.transpose(by_member, [0, 2, 1, 3]))
