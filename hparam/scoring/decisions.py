"""Compares predicted classes with the true ones, and finds the best threshold between two."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from hparam.schema.kinds import Floats
from hparam.scoring.tallies import Estimate, ratio

USUAL_THRESHOLD = 0.5
"""The second of two classes is predicted if its probability is above the threshold."""

_N_TRIED = 20
_NUDGE = 1e-7


class Confusion(NamedTuple):
    """Each class's weight among the targets, the predictions and the right predictions.

    Classes are on the last axis. As in scikit-learn, a share of nothing is 0.
    """

    actual: Floats
    predicted: Floats
    hits: Floats

    @classmethod
    def of_outcomes(cls, outcomes: Floats) -> Self:
        """The last axis has the true negatives and positives, and then the false ones."""
        hits, misses = outcomes[..., :2], outcomes[..., 2:]
        return cls(hits + misses[..., ::-1], hits + misses, hits)

    @property
    def precisions(self) -> Floats:
        return ratio(self.hits, self.predicted)

    @property
    def recalls(self) -> Floats:
        return ratio(self.hits, self.actual)

    def over_classes(self, values: Floats) -> Floats:
        """Return the second of two values, or the mean over the actual and predicted classes."""
        if values.shape[-1] == 2:
            return values[..., 1]
        occurs = np.sign(self.actual + self.predicted)
        return ratio((values * occurs).sum(axis=-1), occurs.sum(axis=-1))


OfConfusion = Callable[[Confusion], Floats]
"""A metric of predicted classes. It reduces the last axis, and keeps any others."""


class Curve:
    """Every way to divide two classes by a threshold. Point i accepts the i highest scores."""

    def __init__(self, ranking: Floats) -> None:
        """`ranking` is what `RankingTally.by_falling_score` returns."""
        self._scores, self.positives, self.negatives = ranking
        self.true_positives = np.append(0, self.positives.cumsum())
        self.false_positives = np.append(0, self.negatives.cumsum())

    @property
    def has_both_classes(self) -> bool:
        return bool(self.true_positives[-1] and self.false_positives[-1])

    def positives_among(self, n_rows: float) -> Any:
        positives, negatives = self.true_positives[-1], self.false_positives[-1]
        return n_rows * positives / (positives + negatives)

    def point_at(self, thresholds: float | Floats) -> Any:
        return np.searchsorted(-self._scores, -thresholds)

    def outcomes(self, points: Any) -> Floats:
        """Return what `Confusion.of_outcomes` takes, for an index into the points."""
        true, false = self.true_positives, self.false_positives
        parts = [false[-1] - false[points], true[points], true[-1] - true[points], false[points]]
        return np.stack(parts, axis=-1)

    def estimate(self, metric: OfConfusion, threshold: float, n_rows: float) -> Estimate:
        """The standard error comes from the delta method, over the shares of the four outcomes."""
        outcomes = self.outcomes(self.point_at(threshold))
        shares = ratio(outcomes, outcomes.sum())
        value, usual, nudged = (
            metric(Confusion.of_outcomes(x))
            for x in (outcomes, shares, shares + _NUDGE * np.eye(4))
        )
        slopes = (nudged - usual) / _NUDGE
        return Estimate(float(value), math.sqrt(shares @ slopes**2 / n_rows))

    def best_threshold(self, metric: OfConfusion, sign: int) -> float:
        """Return the threshold that maximises `sign` times a metric, halfway between two scores."""
        ends = np.concatenate([[1], self._scores, [0]])
        thresholds = (ends[:-1] + ends[1:]) / 2
        thresholds[self.point_at(USUAL_THRESHOLD)] = USUAL_THRESHOLD
        confusions = Confusion.of_outcomes(self.outcomes(self.point_at(thresholds)))
        return _best(thresholds, sign * metric(confusions))


def thresholded(probabilities: Floats, threshold: float) -> Floats:
    return (probabilities > threshold).astype(np.float64)


def threshold_for(gain: Callable[[Floats], float], probabilities: Floats) -> float | None:
    """Return the best of some thresholds for the user's metric, or None if it uses no threshold.

    It uses one if it gives the same for the probabilities as for the 0s and 1s that they round to.
    """
    if gain(probabilities) != gain(thresholded(probabilities, USUAL_THRESHOLD)):
        return None
    shares = np.arange(1, _N_TRIED) / _N_TRIED
    thresholds = np.union1d(shares, np.quantile(probabilities, shares))
    return _best(thresholds, np.array([gain(thresholded(probabilities, x)) for x in thresholds]))


def _best(thresholds: Floats, gains: Floats) -> float:
    """Of equally good thresholds, take the nearest to the usual one."""
    gains = np.nan_to_num(gains, nan=-np.inf)
    tied = np.nan_to_num(thresholds[gains == gains.max()], nan=USUAL_THRESHOLD)
    return float(tied[np.abs(tied - USUAL_THRESHOLD).argmin()])
