"""Muon (Jordan et al., 2024): a weight matrix steps along its momentum, made nearly orthogonal."""

import tensorflow as tf

_MOMENTUM = 0.95
_LEAST_SIDE = 16
_N_ITERATIONS = 5
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
_ADAM_STEP = 0.2
"""The typical size of an Adam update at rate 1. Matching it lets one rate serve both methods."""


def suits(variable: tf.Variable) -> bool:
    """Whether the last two axes hold matrices that are large enough to gain."""
    return bool(variable.shape.rank > 1 and min(variable.shape[-2:]) >= _LEAST_SIDE)


def update(
    variable: tf.Variable, momentum: tf.Variable, gradient: tf.Tensor, learning_rate: tf.Tensor
) -> None:
    ahead = gradient + _MOMENTUM * momentum.assign(gradient + _MOMENTUM * momentum)
    step = learning_rate * _ADAM_STEP * max(variable.shape[-2:]) ** 0.5
    variable.assign_sub(orthogonalized(ahead) * step, read_value=False)


def orthogonalized(x: tf.Tensor) -> tf.Tensor:
    """Bring each matrix's singular values near 1, by Newton-Schulz iteration. Zero stays zero."""
    if x.shape[-2] > x.shape[-1]:
        return tf.linalg.matrix_transpose(orthogonalized(tf.linalg.matrix_transpose(x)))

    a, b, c = _POLYNOMIAL
    x *= tf.math.rsqrt(tf.reduce_sum(tf.square(x), [-2, -1], keepdims=True) + 1e-30)
    for _ in range(_N_ITERATIONS):
        gram = tf.matmul(x, x, transpose_b=True)
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
