"""Shrinks a proposed model that would be over a serving limit, so that no trial is spent on it."""

import math
from collections.abc import Collection

import numpy as np

from hparam.policy.schedule import Stop
from hparam.policy.shrinking import ever_smaller
from hparam.space.dimensions import Point, nearest
from hparam.space.sizes import FlatModel, values_per_row
from hparam.study.stored import StoredStudy, Trial

_BELOW_REFUSED = 0.95  # A model is at most this share of the smallest that was refused.
_OUTER_LAYERS = 3  # The inputs and the heads stay at any depth, and weigh about as many layers.


def within_limits(point: Point, study: StoredStudy, trials: Collection[Trial]) -> Point:
    """Return the first of ever smaller models that should fit, or else the smallest of all."""
    settings = study.record.settings
    if not (settings.max_parameters or settings.max_latency_ms):
        return point
    given, dimensions = settings.space.given(), study.record.search_space.dimensions
    is_counted = not settings.code.model and study.statistics.kind == "flat"
    estimated = [Stop.TOO_SLOW] if is_counted else [Stop.TOO_SLOW, Stop.TOO_LARGE]
    largest = min(_largest_size(limit, study, trials) for limit in estimated)

    for smaller in ever_smaller(point, given, lambda name, x: nearest(dimensions[name], x)):
        has_too_many = is_counted and _has_too_many_weights(smaller, study)
        if _size(smaller, study) <= largest and not has_too_many:
            break
    return study.family.in_effect(smaller)


def _has_too_many_weights(point: Point, study: StoredStudy) -> bool:
    n_parameters = study.record.n_folds * FlatModel.of(study.family.at(point)).n_parameters
    return n_parameters > (study.record.settings.max_parameters or math.inf)


def _largest_size(limit: Stop, study: StoredStudy, trials: Collection[Trial]) -> float:
    """Estimate the `_size` at which a limit is reached, from the nearest trial on either side.

    Until a model has been within it, costs are taken to be in proportion to that size.
    """
    over: list[tuple[float, int]] = []
    within: list[tuple[float, int]] = []
    for trial in trials:
        excesses = study.record.settings.excesses(trial.n_parameters or 0, trial.latency_ms or 0)
        share = 1 + excesses[limit]  # Of the limit. It is 0 if the trial has not been measured.
        if share > 1 and trial.reason == limit:
            over.append((share, _size(trial.params, study)))
        elif 0 < share <= 1:
            within.append((share, _size(trial.params, study)))
    if not over:
        return math.inf

    share, size = min(over)
    shares, sizes = np.log([max(within, default=(1, size / share)), (share, size)]).T
    smallest_refused = min(size for _, size in over)
    return min(math.exp(np.interp(0, shares, sizes)), _BELOW_REFUSED * smallest_refused)


def _size(point: Point, study: StoredStudy) -> int:
    """Return about how many numbers a model computes for a row."""
    model = study.family.at(point)
    return values_per_row(model) * (model.params.depth + _OUTER_LAYERS)
