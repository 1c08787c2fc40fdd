"""The number that a search optimises, and the loss weights that make training follow it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hparam.base.errors import HparamError, listing, suggestion
from hparam.schema.schema import Head
from hparam.scoring.decisions import TUNED_METRICS
from hparam.scoring.head_scorer import HeadScore
from hparam.scoring.metrics import HIGHER_IS_BETTER, OWN_METRIC, Scores
from hparam.scoring.tallies import Floats
from hparam.settings.functions import Function
from hparam.settings.settings import Settings

# Keeps logs and quotients finite when a head is predicted perfectly.
_MIN_ERROR = 1e-12
# A target that never varies in the scored rows can be hit ever more exactly, which proves nothing.
_MIN_LOSS_OF_CONSTANT = 0.01


@dataclass(frozen=True, slots=True)
class Objective:
    heads: dict[str, Head]
    metric: tuple[str, str] | None
    """(head, metric), or None for the weighted sum of every head's log error."""
    direction: str | None = None
    function: Function | None = None
    """`direction` and `function` are those of the user's metric. Without the function, its value
    is NaN."""
    thresholds: Mapping[str, float] | None = None
    """By head. None has the scorer choose one, if this is the metric of a decision."""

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
        return cls(heads, (wanted[name], OWN_METRIC), code.metric_direction)

    @classmethod
    def choose(cls, heads: dict[str, Head], wanted: str | None) -> Self:
        """Parse `wanted`: `HEAD.METRIC`, a metric of only one head, or None for the default."""
        pairs = [(name, metric) for name, head in heads.items() for metric in head.metric_names]
        if wanted is None:
            return cls(heads, pairs[0] if len(heads) == 1 else None)

        matches = [pair for pair in pairs if wanted in (pair[1], ".".join(pair))]
        if len(matches) == 1:
            return cls(heads, matches[0])

        names = [cls(heads, pair).name for pair in matches or pairs]
        cause = "several heads report it" if matches else "no head of this data reports it"
        raise HparamError(f"objective is {wanted!r}, but {cause}. {suggestion(wanted, names)}")

    @property
    def name(self) -> str:
        if self.metric is None:
            return "objective"
        return self.metric[1] if len(self.heads) == 1 else ".".join(self.metric)

    @property
    def maximize(self) -> bool:
        is_score = self.metric is not None and self.metric[1] in HIGHER_IS_BETTER
        return is_score or self.direction == "maximize"

    @property
    def is_own(self) -> bool:
        return self.metric is not None and self.metric[1] == OWN_METRIC

    @property
    def affects_scoring(self) -> bool:
        """Whether a scorer that is given this objective finds other figures than one without."""
        return self.is_own or (self.metric is not None and self.metric[1] in TUNED_METRICS)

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
            head_name, metric = self.metric
            return scores[head_name].metrics[metric]

        return sum(
            head.weight * math.log(_counted_error(head, scores[name]) / head.scale)
            for name, head in self.heads.items()
        )

    def standard_error(self, scores: Scores) -> float:
        """Return the standard error of `value`, as if the heads' errors were independent."""
        if self.metric:
            head_name, metric = self.metric
            return scores[head_name].standard_errors.get(metric, math.nan)

        parts = []
        for name, head in self.heads.items():
            score, metric = scores[name], head.metric_names[0]
            if _is_solved(score):
                continue
            error = max(score.metrics[metric], _MIN_ERROR)
            parts.append(head.weight * score.standard_errors.get(metric, math.nan) / error)
        return math.hypot(*parts)

    def improves(self, value: float, best: float | None, min_gain: float = 0.0) -> bool:
        """Return whether `value` cuts the error of `best` by over `min_gain`. NaN never does."""
        if best is None or not math.isfinite(value):
            return math.isfinite(value)

        if self.maximize:  # Built-in scores are 1 at best, so the error is 1 minus the score.
            return value - best > min_gain * abs(best if self.is_own else 1 - best)
        # A difference of logs is already relative.
        unit = abs(best) if self.metric else sum(head.weight for head in self.heads.values())
        return best - value > min_gain * unit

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
            least = _MIN_LOSS_OF_CONSTANT if _is_constant(scores[name]) else _MIN_ERROR
            loss = max(scores[name].loss, least, (floors or {}).get(name, 0.0))
            gradients.append(head.weight * head.rules.error_power / loss)
        return [gradient / sum(gradients) for gradient in gradients]


def _counted_error(head: Head, score: HeadScore) -> float:
    """Return a head's error. That of a constant target is relative to its spread in training."""
    if _is_constant(score):
        return float(max(score.loss, _MIN_LOSS_OF_CONSTANT) ** head.rules.error_power)
    return max(score.metrics[head.metric_names[0]], _MIN_ERROR)


def _is_solved(score: HeadScore) -> bool:
    return _is_constant(score) and score.loss <= _MIN_LOSS_OF_CONSTANT


def _is_constant(score: HeadScore) -> bool:
    """Return whether the target never varied in the scored rows, which leaves these undefined."""
    return any(math.isnan(score.metrics.get(name, 0.0)) for name in ("r2", "auc"))
