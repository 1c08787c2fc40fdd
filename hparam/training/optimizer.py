"""Optimizers: AdamW or Muon with clipping and weight averaging, and Adagrad for sparse tables."""

from collections import defaultdict
from collections.abc import Sequence

import tensorflow as tf

from hparam.models.layers import precision_for
from hparam.settings.settings import OptimizerSettings

_BETA_1 = 0.9
_BETA_2 = 0.99
_EPSILON = 1e-8
_INPUT_SCALE_RATE = 4.0  # Times the learning rate. A useless input then fades before it is learnt.

# Muon's constants.
_MOMENTUM = 0.95
_MIN_SIDE = 16  # Smaller matrices gain nothing, and use Adam.
_POLYNOMIALS = ((6.9863, -18.9663, 13.5171), (2.6924, -1.9701, 0.4383))
"""Odd quintics, each as near to 1 as can be. Together they take [0.04, 1] into [0.7, 1.3]."""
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
        *,
        embeddings: Sequence[tf.Variable] = (),
        input_scales: Sequence[tf.Variable] = (),
        n_folds: int = 1,
    ) -> None:
        """Muon leaves out `embeddings`, which have the shape of matrices but are lists."""
        self.variables = variables
        self.averages = averages
        self.n_steps = tf.Variable(0, dtype=tf.int64)
        self.momenta = [tf.Variable(tf.zeros_like(variable)) for variable in variables]
        self.variances = [tf.Variable(tf.zeros_like(variable)) for variable in variables]
        self._weight_decay = weight_decay
        self._input_scales = set(map(id, input_scales))
        self._n_folds = n_folds
        self._settings = settings

        self._muon_groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
        """The places in `variables` of the matrices that Muon updates, by their two sides."""
        for i, variable in enumerate(variables):
            sides = tuple(sorted(variable.shape[-2:]))
            is_matrix = len(sides) == 2 and not any(variable is each for each in embeddings)
            if settings.method == "muon" and is_matrix and sides[0] >= _MIN_SIDE:
                self._muon_groups[sides].append(i)

    @property
    def slots(self) -> list[tf.Variable]:
        return [self.n_steps, *self.momenta, *self.variances]

    def apply(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> tf.Tensor:
        """Take one step, and return the norm of a typical fold's gradients before clipping."""
        squares = tf.reduce_sum([tf.nn.l2_loss(gradient) for gradient in gradients])
        norm = tf.sqrt(2 / self._n_folds * squares)
        clipping = self._settings.clip_norm / tf.maximum(norm, self._settings.clip_norm)
        gradients = [gradient * clipping for gradient in gradients]

        for group in self._muon_groups.values():
            self._apply_muon(group, gradients, learning_rate)
        rest = set(range(len(gradients))).difference(*self._muon_groups.values())
        self._apply_adam(sorted(rest), gradients, learning_rate)
        return norm

    def _apply_adam(self, places: list[int], gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        step = tf.cast(self.n_steps.assign_add(1), tf.float32)
        beta_1, beta_2, epsilon = map(tf.constant, (_BETA_1, _BETA_2, _EPSILON))
        beta_1_power, beta_2_power = beta_1**step, beta_2**step
        for i in places:
            is_scale = id(self.variables[i]) in self._input_scales
            tf.raw_ops.ResourceApplyAdam(
                var=self.variables[i].handle,
                m=self.momenta[i].handle,
                v=self.variances[i].handle,
                beta1_power=beta_1_power,
                beta2_power=beta_2_power,
                lr=rate * _INPUT_SCALE_RATE if is_scale else rate,
                beta1=beta_1,
                beta2=beta_2,
                epsilon=epsilon,
                grad=gradients[i],
            )

    def _apply_muon(self, places: list[int], gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        """Update matrices of one size. They share their operations, which are mostly overhead."""
        stacks = []
        for i in places:
            momentum = self.momenta[i].assign(gradients[i] + _MOMENTUM * self.momenta[i])
            nesterov = gradients[i] + _MOMENTUM * momentum
            stack = tf.reshape(nesterov, [-1, *nesterov.shape[-2:]])
            stacks.append(tf.linalg.matrix_transpose(stack) if _is_tall(nesterov) else stack)

        updates = orthogonalized(tf.concat(stacks, 0), self._settings.precision)
        updates *= rate * (_ADAM_STEP * updates.shape[-1] ** 0.5)
        for i, update in zip(places, tf.split(updates, [x.shape[0] for x in stacks]), strict=True):
            variable = self.variables[i]
            upright = tf.linalg.matrix_transpose(update) if _is_tall(variable) else update
            variable.assign_sub(tf.reshape(upright, variable.shape), read_value=False)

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


def _is_tall(matrices: tf.Tensor) -> bool:
    return bool(matrices.shape[-2] > matrices.shape[-1])


def orthogonalized(x: tf.Tensor, precision: str = "float32") -> tf.Tensor:
    """Bring the singular values of a stack of wide matrices near 1, by Newton-Schulz iteration.

    Values under a twenty-fifth of the largest only grow, by a factor of up to 19. Zero stays zero.
    """
    dtype = precision_for(x.shape[1], precision)

    def times(left: tf.Tensor, right: tf.Tensor, *, transpose_b: bool = False) -> tf.Tensor:
        left, right = tf.cast(left, dtype), tf.cast(right, dtype)
        return tf.cast(tf.matmul(left, right, transpose_b=transpose_b), tf.float32)

    def inverse_norms(matrices: tf.Tensor) -> tf.Tensor:
        return tf.math.rsqrt(tf.reduce_sum(tf.square(matrices), [1, 2], keepdims=True) + 1e-30)

    x *= inverse_norms(x)
    for i, (a, b, c) in enumerate(_POLYNOMIALS):
        gram = times(x, x, transpose_b=True)
        if i == 0:  # The Gram matrix bounds the largest singular value more tightly.
            scale = inverse_norms(gram)
            gram, x = gram * scale, x * tf.sqrt(scale)
        x = a * x + times(b * gram + c * times(gram, gram), x)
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
