"""The number that a search optimises, and the loss weights that make training follow it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hparam.base.errors import HparamError, listing, suggestion
from hparam.schema.kinds import Floats
from hparam.schema.schema import Head
from hparam.scoring.metrics import METRICS, error_of, metrics_of
from hparam.scoring.scores import HeadScore, Scores
from hparam.settings.functions import Function
from hparam.settings.settings import Settings

OWN_METRIC = "metric"
"""The name under which the user's own metric is reported."""

# Keeps logs and quotients finite when a head is predicted perfectly.
_MIN_ERROR = 1e-12
# A target that never varies in the scored rows can be hit ever more exactly, which proves nothing.
_MIN_LOSS_OF_CONSTANT = 0.01


class HeadMetric(NamedTuple):
    head: str
    name: str


@dataclass(frozen=True, slots=True)
class Objective:
    heads: dict[str, Head]
    metric: HeadMetric | None
    """None for the weighted sum of every head's log error."""
    direction: str | None = None
    """That of the user's metric."""
    function: Function | None = None
    """The user's metric. Without it, that metric's value is NaN."""
    thresholds: Mapping[str, float] | None = None
    """By head. With None, the scorer finds the best, if this metric chooses a threshold."""

    @classmethod
    def of(cls, heads: dict[str, Head], settings: Settings) -> Self:
        """Return the objective that the settings name: `objective`, or else `code.metric`."""
        code = settings.code
        if not code.metric:
            return cls.choose(heads, settings.objective)

        wanted = {f"{name}.{OWN_METRIC}": name for name in heads}
        name = settings.objective or OWN_METRIC
        if len(heads) == 1:
            wanted[OWN_METRIC] = next(iter(heads))
        if name not in wanted:
            raise HparamError(
                f"code.metric is the objective, so objective may only say which head it scores. "
                f"Set it to one of: {listing(wanted)}."
            )
        return cls(heads, HeadMetric(wanted[name], OWN_METRIC), code.metric_direction)

    @classmethod
    def choose(cls, heads: dict[str, Head], wanted: str | None) -> Self:
        """Parse `wanted`: `HEAD.METRIC`, a metric of only one head, or None for the default."""
        pairs = [HeadMetric(name, x.name) for name, head in heads.items() for x in metrics_of(head)]
        if wanted is None:
            return cls(heads, pairs[0] if len(heads) == 1 else None)

        matches = [pair for pair in pairs if wanted in (pair.name, ".".join(pair))]
        if len(matches) == 1:
            return cls(heads, matches[0])

        names = [cls(heads, pair).name for pair in matches or pairs]
        cause = "several heads report it" if matches else "no head of this data reports it"
        raise HparamError(f"objective is {wanted!r}, but {cause}. {suggestion(wanted, names)}")

    @property
    def name(self) -> str:
        if self.metric is None:
            return "objective"
        return self.metric.name if len(self.heads) == 1 else ".".join(self.metric)

    @property
    def maximize(self) -> bool:
        if self.metric is None or self.is_own:
            return self.direction == "maximize"
        return METRICS[self.metric.name].maximize

    @property
    def is_own(self) -> bool:
        return self.metric is not None and self.metric.name == OWN_METRIC

    @property
    def affects_scoring(self) -> bool:
        """Whether a scorer that is given this objective finds other figures than one without."""
        if self.metric is None:
            return False
        return self.is_own or METRICS[self.metric.name].chooses_threshold

    def using(self, function: Function | None) -> Self:
        return replace(self, function=function)

    def at(self, thresholds: Mapping[str, float]) -> Self:
        """Return the objective for rows that must not choose a threshold."""
        return replace(self, thresholds=thresholds)

    def own(self, targets: Floats, predictions: Floats, weights: Floats) -> float:
        """Return the user's metric, or NaN for a model that has diverged."""
        if not (self.function and len(targets) and np.isfinite(predictions).all()):
            return math.nan
        try:
            return float(self.function(targets.copy(), predictions.copy(), weights.copy()))
        except Exception as error:
            raise HparamError(
                f"code.metric gave no number, for targets of shape {list(targets.shape)} and "
                f"predictions of shape {list(predictions.shape)}: {error!r}. It must take "
                "(targets, predictions, weights). For classes, it is given probabilities."
            ) from error

    def value(self, scores: Scores) -> float:
        if self.metric:
            return scores[self.metric.head].metrics[self.metric.name]

        return sum(
            head.weight * math.log(_counted_error(head, scores[name]) / head.scale)
            for name, head in self.heads.items()
        )

    def standard_error(self, scores: Scores) -> float:
        """Return the standard error of `value`, as if the heads' errors were independent."""
        if self.metric:
            return scores[self.metric.head].standard_errors.get(self.metric.name, math.nan)

        parts = []
        for name, head in self.heads.items():
            score, metric = scores[name], error_of(head).name
            if _is_constant(score) and score.loss <= _MIN_LOSS_OF_CONSTANT:
                continue
            error = max(score.metrics[metric], _MIN_ERROR)
            parts.append(head.weight * score.standard_errors.get(metric, math.nan) / error)
        return math.hypot(*parts)

    def improves(self, value: float, best: float | None, min_gain: float = 0.0) -> bool:
        """Return whether `value` beats `best` by over `min_gain` of its error. NaN never does."""
        if best is None or not math.isfinite(value):
            return math.isfinite(value)

        if self.metric is None:  # A difference of logs is already relative.
            error = sum(head.weight for head in self.heads.values())
        elif self.is_own:
            error = abs(best)
        else:
            error = abs(METRICS[self.metric.name].perfect - best)
        gain = value - best if self.maximize else best - value
        return gain > min_gain * error

    def loss_weights(
        self, scores: Scores, floors: Mapping[str, float] | None = None
    ) -> list[float]:
        """Return weights that give the summed losses the gradient of the summed log errors.

        The derivative of ln(loss) is 1 / loss, and half that where the error is the loss's square
        root. The weights add up to 1, so that the clipping norm keeps its meaning.

        A head's loss counts as no less than its floor, or else it could take all the weight.
        """
        gradients = []
        for name, head in self.heads.items():
            min_loss = _MIN_LOSS_OF_CONSTANT if _is_constant(scores[name]) else _MIN_ERROR
            loss = max(scores[name].loss, min_loss, (floors or {}).get(name, 0.0))
            gradients.append(head.weight * head.rules.error_power / loss)
        return [gradient / sum(gradients) for gradient in gradients]


def _counted_error(head: Head, score: HeadScore) -> float:
    """Return a head's error. That of a constant target is relative to its spread in training."""
    if _is_constant(score):
        return float(max(score.loss, _MIN_LOSS_OF_CONSTANT) ** head.rules.error_power)
    return max(score.metrics[error_of(head).name], _MIN_ERROR)


def _is_constant(score: HeadScore) -> bool:
    """Return whether the target never varied in the scored rows."""
    names = (metric.name for metric in METRICS.values() if metric.needs_variation)
    return any(math.isnan(score.metrics.get(name, 0.0)) for name in names)
