"""Optimizers: AdamW or Muon with clipping and weight averaging, and Adagrad for sparse tables."""

import tensorflow as tf

from hparam.settings.settings import OptimizerSettings

_BETA_1 = 0.9
_BETA_2 = 0.99
_EPSILON = 1e-8

# Muon's constants.
_MOMENTUM = 0.95
_MIN_SIDE = 16  # Smaller matrices gain nothing, and use Adam.
_N_ITERATIONS = 5
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
_ADAM_STEP = 0.2
"""The typical size of an Adam update at rate 1. Matching it lets one rate serve both methods."""

_ADAGRAD_FACTOR = 10.0  # Adagrad's steps shrink, and most ids are seen only a few times.


class AveragingOptimizer:
    """Updates `variables`, and keeps their exponential average in `averages`."""

    def __init__(
        self,
        variables: list[tf.Variable],
        averages: list[tf.Variable],
        weight_decay: float,
        settings: OptimizerSettings,
    ) -> None:
        self.variables = variables
        self.averages = averages
        self.n_steps = tf.Variable(0, dtype=tf.int64)
        self.momenta = [tf.Variable(tf.zeros_like(variable)) for variable in variables]
        self.variances = [tf.Variable(tf.zeros_like(variable)) for variable in variables]
        self._weight_decay = weight_decay
        self._settings = settings

    def apply(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> tf.Tensor:
        """Take one step, and return the gradients' joint norm before clipping."""
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients]))
        clipping = self._settings.clip_norm / tf.maximum(norm, self._settings.clip_norm)

        step = tf.cast(self.n_steps.assign_add(1), tf.float32)
        beta_1_power, beta_2_power = _BETA_1**step, _BETA_2**step
        slots = zip(gradients, self.variables, self.momenta, self.variances, strict=True)
        for gradient, variable, momentum, variance in slots:
            is_large_matrix = variable.shape.rank > 1 and min(variable.shape[-2:]) >= _MIN_SIDE
            if self._settings.method == "muon" and is_large_matrix:
                _apply_muon(variable, momentum, gradient * clipping, learning_rate)
                continue
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=momentum.handle,
                v=variance.handle,
                beta1_power=beta_1_power,
                beta2_power=beta_2_power,
                lr=learning_rate,
                beta1=_BETA_1,
                beta2=_BETA_2,
                epsilon=_EPSILON,
                grad=gradient * clipping,
            )
        return norm

    def decay_and_average(self, n_steps: tf.Tensor, learning_rate: tf.Tensor) -> None:
        """Apply the weight decay and the averaging of the last `n_steps` steps at once.

        Both change the weights slowly, so this is as good as doing it each step, and cheaper.
        """
        n_steps = tf.cast(n_steps, tf.float32)
        shrinking = (1 - tf.minimum(learning_rate * self._weight_decay, 1.0)) ** n_steps
        # The average looks back a tenth of the run at most, so it soon forgets the first weights.
        age = tf.cast(self.n_steps, tf.float32)
        pull = 1 - tf.minimum(self._settings.average_decay, age / (age + 10)) ** n_steps

        for variable, average in zip(self.variables, self.averages, strict=True):
            if variable.shape.rank > 1:  # Biases do not decay.
                variable.assign(variable * shrinking, read_value=False)
            average.assign_add((variable - average) * pull, read_value=False)


def _apply_muon(
    variable: tf.Variable, momentum: tf.Variable, gradient: tf.Tensor, learning_rate: tf.Tensor
) -> None:
    nesterov = gradient + _MOMENTUM * momentum.assign(gradient + _MOMENTUM * momentum)
    step = learning_rate * _ADAM_STEP * max(variable.shape[-2:]) ** 0.5
    variable.assign_sub(orthogonalized(nesterov) * step, read_value=False)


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


class SparseAdagrad:
    """Adagrad that updates and decays only a table's used rows. `copy` gets them unaveraged."""

    def __init__(self, table: tf.Variable, copy: tf.Variable, weight_decay: float) -> None:
        self.table = table
        self.squares = tf.Variable(tf.zeros_like(table))
        self._copy = copy
        self._weight_decay = weight_decay

    def apply(self, gradient: tf.IndexedSlices, learning_rate: tf.Tensor) -> None:
        ids, positions = tf.unique(gradient.indices)
        summed = tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(ids))
        squares = tf.gather(self.squares, ids) + tf.square(summed)

        decay = 1 - tf.minimum(learning_rate * self._weight_decay, 1.0)
        rows = tf.gather(self.table, ids) * decay
        rows -= _ADAGRAD_FACTOR * learning_rate * summed / (tf.sqrt(squares) + _EPSILON)
        for variable, values in ((self.squares, squares), (self.table, rows), (self._copy, rows)):
            tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=ids, updates=values)
