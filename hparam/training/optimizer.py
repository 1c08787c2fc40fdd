"""AdamW with clipping and a weight average, in a few fused kernels for each variable."""

import tensorflow as tf

from hparam.core.settings import OptimizerSettings

_BETA_1 = 0.9
_BETA_2 = 0.99
_EPSILON = 1e-8


class AveragingAdamW:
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
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients]))
        clipping = self._settings.clip_norm / tf.maximum(norm, self._settings.clip_norm)

        step = tf.cast(self.n_steps.assign_add(1), tf.float32)
        beta_1_power, beta_2_power = _BETA_1**step, _BETA_2**step
        shrinking = 1 - learning_rate * self._weight_decay
        # The average looks back a tenth of the run at most, so it soon forgets the first weights.
        pull = tf.maximum(1 - self._settings.average_decay, 10 / (step + 9))

        slots = zip(self.variables, self.averages, self.momenta, self.variances, strict=True)
        for gradient, (variable, average, momentum, variance) in zip(gradients, slots, strict=True):
            if self._weight_decay and variable.shape.rank > 1:  # Biases do not decay.
                variable.assign(variable * shrinking, read_value=False)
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
            tf.raw_ops.ResourceApplyGradientDescent(
                var=average.handle, alpha=pull, delta=average - variable
            )
        return norm
