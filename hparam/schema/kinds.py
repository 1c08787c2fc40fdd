"""The kinds of head. Each is one class that knows its targets, loss and decoding.

To add a kind, write its class here, and add its name to `HeadKind` and `KINDS`.

Processes that do not train must not import TensorFlow. So a method that builds a graph takes its
library as an argument: `tf`, or `keras.ops` if it must also work on Keras's symbolic tensors.
The other methods use numpy, on the m elements of a target that are not masked or missing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

HeadKind = Literal["regression", "probability", "binary", "classes", "distribution"]

SUM_TOLERANCE = 0.01
"""How far from 1 the sum of a distribution may be."""
_ROUNDING = 1e-4
# float32 cannot get nearer to 1 than this, so probabilities are clipped to it before a log.
_MIN_PROBABILITY = 1e-7

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Checks = Iterator[tuple[Floats, Flags, str]]
"""For each rule: the values that it tests, which of them break it, and the error message."""
Tensor = Any
"""A TensorFlow tensor, or one of Keras's symbolic tensors."""


class Scale(NamedTuple):
    """A scaled number stands for `mean + spread * number`. Both broadcast to (rows, elements)."""

    mean: Tensor
    spread: Tensor


class Target(Protocol):
    """What a kind needs to know of a head."""

    @property
    def n_classes(self) -> int: ...

    @property
    def transform(self) -> str | None: ...

    def transformed(self, values: Floats) -> Floats: ...


class Kind(ABC):
    """Everything that differs between kinds of head. `Head.rules` returns a head's kind."""

    has_units = False
    """Whether targets have the user's units. They are then standardised, after any transform."""
    has_classes = False
    has_labels = False
    """Whether a target is the number of one class."""
    has_soft_targets = False
    """Whether a target has a last axis, with a probability for each class."""
    has_class_axis = False
    """Whether the output has a class axis. Only then can a mask say which classes are legal."""
    fixed_n_classes: int | None = None
    error_power = 1.0
    """The head's error is its loss to this power, up to a factor."""

    @abstractmethod
    def check_targets(self, head: Target, targets: Floats, legal: Flags | None) -> Checks:
        """Yield the rules for finite targets. Each may assume that the ones before it hold."""

    def prior_logits(self, means: Floats) -> Floats:
        """Return the logits that predict these mean targets, which lie strictly within (0, 1)."""
        return np.log(means if self.has_class_axis else means / (1 - means))

    def encode_targets(self, tf: Any, head: Target, scale: Scale, raw: Any) -> Any:
        """Turn targets, given as floats, into the float32 values that `loss` takes."""
        return raw

    @abstractmethod
    def loss(self, tf: Any, logits: Any, targets: Any) -> Any:
        """Return losses as (rows, elements). The logits have that shape, plus any class axis."""

    def decode(self, ops: Any, head: Target, scale: Scale, logits: Any) -> Any:
        """Turn logits, shaped as for `loss`, into predictions in the user's units."""
        return ops.softmax(logits) if self.has_class_axis else ops.sigmoid(logits)

    @abstractmethod
    def numpy_loss(self, head: Target, targets: Floats, outputs: Floats, spreads: Floats) -> Floats:
        """Return each element's `loss` as the scorer finds it, from values in the user's units."""

    def class_probabilities(self, predicted: Floats) -> Floats:
        """Return the predictions, with one last entry per class if the head has classes."""
        return predicted

    def labels(self, targets: Floats) -> NDArray[np.intp]:
        """Return each target's class, or its most likely class, for a head with classes."""
        return targets.argmax(axis=-1) if self.has_soft_targets else targets.astype(np.intp)

    def cross_entropies(self, targets: Floats, predicted: Floats) -> Floats:
        """Return each element's cross-entropy, for a head with classes."""
        probabilities = self.class_probabilities(predicted)
        return -_log(probabilities[np.arange(len(targets)), self.labels(targets)])


class _Numbers(Kind):
    """A kind that is scored by how far its predictions are from the targets."""

    error_power = 0.5

    def numpy_loss(self, head: Target, targets: Floats, outputs: Floats, spreads: Floats) -> Floats:
        return ((head.transformed(outputs) - head.transformed(targets)) / spreads) ** 2


class Regression(_Numbers):
    """Any number. It is trained with squared error, after transforming and standardising."""

    has_units = True

    def check_targets(self, head: Target, targets: Floats, legal: Flags | None) -> Checks:
        if head.transform == "log":
            yield targets, targets <= 0, 'takes the log, which needs values above 0. Try "asinh"'

    def prior_logits(self, means: Floats) -> Floats:
        return np.zeros_like(means)

    def encode_targets(self, tf: Any, head: Target, scale: Scale, raw: Any) -> Any:
        values = {None: tf.identity, "log": tf.math.log, "asinh": tf.asinh}[head.transform](raw)
        return tf.cast((values - scale.mean) / scale.spread, tf.float32)

    def loss(self, tf: Any, logits: Any, targets: Any) -> Any:
        return tf.square(logits - targets)

    def decode(self, ops: Any, head: Target, scale: Scale, logits: Any) -> Any:
        x = logits * scale.spread + scale.mean
        if head.transform == "asinh":
            # LiteRT has no sinh. Unlike a difference of exponentials, this is exact near 0.
            return ops.tanh(x) * (ops.exp(x) + ops.exp(-x)) / 2
        return ops.exp(x) if head.transform == "log" else x


class Probability(_Numbers):
    """A number from 0 to 1. It is trained with squared error, through a sigmoid."""

    def check_targets(self, head: Target, targets: Floats, legal: Flags | None) -> Checks:
        return _check_probabilities(targets)

    def loss(self, tf: Any, logits: Any, targets: Any) -> Any:
        return tf.square(tf.sigmoid(logits) - targets)


class _Labels(Kind):
    """A kind whose target is one class. It is trained with cross-entropy."""

    has_classes = True
    has_labels = True

    def check_targets(self, head: Target, targets: Floats, legal: Flags | None) -> Checks:
        is_label = (targets >= 0) & (targets < head.n_classes) & (targets % 1 == 0)
        rule = f"needs whole labels from 0 to {head.n_classes - 1}"
        yield targets, ~is_label, f"{rule}. Renumber them, or correct its kind or classes"

        if legal is not None:
            is_legal = legal[np.arange(len(targets)), self.labels(targets)]
            rule = "has a mask that makes that class illegal"
            yield targets, ~is_legal, f"{rule}. Correct the label or the mask"

    def numpy_loss(self, head: Target, targets: Floats, outputs: Floats, spreads: Floats) -> Floats:
        return self.cross_entropies(targets, outputs)


class Binary(_Labels):
    """One of two classes. The output is the probability of the second."""

    fixed_n_classes = 2

    def loss(self, tf: Any, logits: Any, targets: Any) -> Any:
        return tf.nn.softplus(logits) - logits * targets

    def class_probabilities(self, predicted: Floats) -> Floats:
        return np.stack([1 - predicted, predicted], axis=-1)


class Classes(_Labels):
    """One of several classes. The output is the probability of each."""

    has_class_axis = True

    def loss(self, tf: Any, logits: Any, targets: Any) -> Any:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(targets, tf.int64), logits)


class Distribution(Kind):
    """A probability for each of several classes. It is trained with KL divergence."""

    has_classes = True
    has_soft_targets = True
    has_class_axis = True

    def check_targets(self, head: Target, targets: Floats, legal: Flags | None) -> Checks:
        yield from _check_probabilities(targets)
        sums = targets.sum(axis=-1)
        rule = "needs each distribution to add up to 1 over its legal classes"
        yield sums, np.abs(sums - 1) > SUM_TOLERANCE, f"{rule}. Normalise it, or mask it"

    def encode_targets(self, tf: Any, head: Target, scale: Scale, raw: Any) -> Any:
        return raw / tf.reduce_sum(raw, axis=-1)[:, :, None]

    def loss(self, tf: Any, logits: Any, targets: Any) -> Any:
        log_predicted = tf.nn.log_softmax(logits)
        return tf.reduce_sum(tf.math.xlogy(targets, targets) - targets * log_predicted, axis=-1)

    def numpy_loss(self, head: Target, targets: Floats, outputs: Floats, spreads: Floats) -> Floats:
        targets = _normalised(targets)
        return _cross_entropies(targets, outputs) - _cross_entropies(targets, targets)

    def cross_entropies(self, targets: Floats, predicted: Floats) -> Floats:
        return _cross_entropies(_normalised(targets), predicted)


KINDS: dict[str, Kind] = {
    "regression": Regression(),
    "probability": Probability(),
    "binary": Binary(),
    "classes": Classes(),
    "distribution": Distribution(),
}


def _check_probabilities(targets: Floats) -> Checks:
    is_outside = (targets < -_ROUNDING) | (targets > 1 + _ROUNDING)
    yield targets, is_outside, "needs probabilities from 0 to 1. Rescale them"


def _normalised(distributions: Floats) -> Floats:
    return np.asarray(distributions / np.einsum("mk->m", distributions)[:, None])


def _cross_entropies(targets: Floats, predicted: Floats) -> Floats:
    return np.asarray(-np.einsum("mk,mk->m", targets, _log(predicted)))


def _log(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))
