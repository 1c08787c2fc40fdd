"""The built-in metrics. To add one, give it an entry at the end of this file."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hparam.schema.kinds import Floats
from hparam.schema.schema import Head
from hparam.scoring.decisions import Confusion, OfConfusion
from hparam.scoring.tallies import UNDEFINED, Estimate, ratio
from hparam.scoring.totals import HeadTotals

_MAX_LISTED_OUTPUTS = 64


@dataclass(frozen=True, slots=True)
class Metric:
    """One metric. Its value comes from `of_totals`, or else `of_confusion`, or else `terms`."""

    name: str
    is_for: Callable[[Head], bool]
    """Whether a head reports it."""
    maximize: bool
    perfect: float
    """Its value for perfect predictions. A gain is judged as a share of the distance from this."""
    terms: Callable[[Head, Floats, Floats], Floats] | None = None
    """Given targets and predictions, a value for each element, whose weighted mean is tallied."""
    is_root: bool = False
    """Whether the metric is the square root of that mean."""
    of_confusion: OfConfusion | None = None
    of_totals: Callable[[HeadTotals], Estimate] | None = None
    chooses_threshold: bool = False
    """Whether, as the objective, it is scored at the threshold that is best for `of_confusion`."""
    needs_variation: bool = False
    """Whether it is NaN for a target that never varies."""

    def estimate(self, totals: HeadTotals, threshold: float | None) -> Estimate:
        if self.of_totals:
            return self.of_totals(totals)
        # Without a threshold, terms give the better standard error: they know their rows.
        if self.of_confusion and (threshold is not None or not self.terms):
            return totals.of_predicted_classes(self.of_confusion, threshold)

        mean, error = totals.terms[self.name].estimate
        if not self.is_root:
            return Estimate(mean, error)
        root = math.sqrt(mean)
        return Estimate(root, error / (2 * root) if root else 0.0)


def metrics_of(head: Head) -> list[Metric]:
    """Return the metrics that a head reports, in the order in which they are shown."""
    return [metric for metric in METRICS.values() if metric.is_for(head)]


def error_of(head: Head) -> Metric:
    """Return a head's error: its first metric, which is the default objective."""
    return metrics_of(head)[0]


def _has_numbers(head: Head) -> bool:
    return not head.rules.has_classes


def _has_classes(head: Head) -> bool:
    return head.rules.has_classes


def _has_labels(head: Head) -> bool:
    return head.rules.has_labels


def _transformed_squares(head: Head, targets: Floats, predicted: Floats) -> Floats:
    return (head.transformed(predicted) - head.transformed(targets)) ** 2


def _is_right(head: Head, targets: Floats, predicted: Floats) -> Floats:
    predicted_labels = head.rules.class_probabilities(predicted).argmax(axis=-1)
    return np.asarray(predicted_labels == head.rules.labels(targets), np.float64)


def _nrmse(totals: HeadTotals) -> Estimate:
    """Return the mean over the outputs of RMSE divided by the standard deviation in training.

    Its standard error is, relatively, that of the loss's square root.
    """
    nrmse, (loss, error) = totals.error_in(slice(None)), totals.loss.estimate
    return Estimate(nrmse, nrmse * error / (2 * loss) if loss else 0.0)


def _r2(totals: HeadTotals) -> Estimate:
    squares, weight = float(totals.targets.squares.sum()), float(totals.targets.weight.sum())
    if not squares:
        return UNDEFINED
    unexplained = totals.terms["rmse"].mean * weight / squares
    share, error = totals.unexplained.estimate
    return Estimate(1 - unexplained, unexplained * (error / (share or math.inf)))


def _log_loss(totals: HeadTotals) -> Estimate:
    """With labels it is the loss itself, so it has any weights of the classes."""
    return (totals.loss if _has_labels(totals.head) else totals.terms["log_loss"]).estimate


def _auc(totals: HeadTotals) -> Estimate:
    """DeLong's variance comes from the share of the other class that each row outranks."""
    curve, n_rows = totals.curve, totals.loss.n_effective
    if not curve.has_both_classes:
        return UNDEFINED
    positives, negatives = curve.positives, curve.negatives
    found, mistaken = curve.true_positives[1:], curve.false_positives[1:]
    above_negative = (found - positives / 2) / found[-1]  # A tie counts as half.
    below_positive = 1 - (mistaken - negatives / 2) / mistaken[-1]
    auc = float(negatives @ above_negative / mistaken[-1])

    n_positives = curve.positives_among(n_rows)
    variance = positives @ (below_positive - auc) ** 2 / found[-1] / n_positives
    variance += negatives @ (above_negative - auc) ** 2 / mistaken[-1] / (n_rows - n_positives)
    return Estimate(auc, math.sqrt(variance))


def _average_precision(totals: HeadTotals) -> Estimate:
    """Its standard error is that of a binomial share of the positives."""
    curve = totals.curve
    if not curve.has_both_classes:
        return UNDEFINED
    found, mistaken = curve.true_positives[1:], curve.false_positives[1:]
    value = float(curve.positives @ (found / (found + mistaken)) / found[-1])
    n_positives = curve.positives_among(totals.loss.n_effective)
    return Estimate(value, math.sqrt(max(value * (1 - value), 0) / n_positives))


def _mcc(confusion: Confusion) -> Floats:
    actual, predicted, hits = confusion
    total = actual.sum(axis=-1)

    def covariance(matches: Floats, left: Floats, right: Floats) -> Floats:
        return np.asarray(matches * total - (left * right).sum(axis=-1))

    variances = covariance(total, actual, actual) * covariance(total, predicted, predicted)
    return ratio(covariance(hits.sum(axis=-1), actual, predicted), np.sqrt(variances.clip(0)))


_error = partial(Metric, maximize=False, perfect=0.0)
_score = partial(Metric, maximize=True, perfect=1.0)


def _rmse_after(transform: str) -> Metric:
    return _error(
        f"{transform}_rmse",
        lambda head: head.transform == transform,
        terms=_transformed_squares,
        is_root=True,
    )


def _rmse_of_output(i: int) -> Metric:
    return _error(
        f"rmse[{i}]",
        lambda head: max(i, 1) < head.n_outputs <= _MAX_LISTED_OUTPUTS,
        of_totals=lambda totals: Estimate(float(totals.by_output(slice(None))[0][i]), math.nan),
    )


_ENTRIES = [
    _error(
        "nrmse",
        lambda head: head.n_outputs > 1,  # In the user's units, a large one would hide the others.
        of_totals=_nrmse,
    ),
    _rmse_after("log"),
    _rmse_after("asinh"),
    _error(
        "rmse",
        _has_numbers,
        terms=lambda _, targets, predicted: (predicted - targets) ** 2,
        is_root=True,
    ),
    _error("mae", _has_numbers, terms=lambda _, targets, predicted: np.abs(predicted - targets)),
    _score("r2", _has_numbers, of_totals=_r2, needs_variation=True),
    *map(_rmse_of_output, range(_MAX_LISTED_OUTPUTS)),
    _error(
        "kl",
        lambda head: head.rules.has_soft_targets,
        of_totals=lambda totals: totals.loss.estimate,
    ),
    _error(
        "log_loss",
        _has_classes,
        terms=lambda head, targets, predicted: head.rules.cross_entropies(targets, predicted),
        of_totals=_log_loss,
    ),
    _score(
        "accuracy",
        _has_classes,
        terms=_is_right,
        of_confusion=lambda x: ratio(x.hits.sum(axis=-1), x.actual.sum(axis=-1)),
    ),
    _score("auc", lambda head: head.has_threshold, of_totals=_auc, needs_variation=True),
    _score(
        "average_precision",
        lambda head: head.has_threshold,
        of_totals=_average_precision,
        needs_variation=True,
    ),
    _score(
        "f1",
        _has_labels,
        of_confusion=lambda x: x.over_classes(ratio(2 * x.hits, x.actual + x.predicted)),
        chooses_threshold=True,
    ),
    _score("precision", _has_labels, of_confusion=lambda x: x.over_classes(x.precisions)),
    _score("recall", _has_labels, of_confusion=lambda x: x.over_classes(x.recalls)),
    _score(
        "balanced_accuracy",
        _has_labels,
        of_confusion=lambda x: ratio(x.recalls.sum(axis=-1), np.sign(x.actual).sum(axis=-1)),
        chooses_threshold=True,
    ),
    _score("mcc", _has_labels, of_confusion=_mcc, chooses_threshold=True),
]
METRICS = {metric.name: metric for metric in _ENTRIES}
"""In the order in which they are shown. The first that a head reports is its error."""
