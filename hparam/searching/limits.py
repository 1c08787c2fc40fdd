"""Shrinks a proposed model that would be over a serving limit, so that no trial is spent on it."""

from collections.abc import Collection

from hparam.policy.schedule import Stop
from hparam.policy.shrinking import ever_smaller
from hparam.space.dimensions import Point, nearest
from hparam.space.sizes import FlatModel, values_per_row
from hparam.study.stored import StoredStudy, Trial

_OUTER_LAYERS = 3  # The inputs and the heads stay at any depth, and weigh about as many layers.


def within_limits(point: Point, study: StoredStudy, trials: Collection[Trial]) -> Point:
    """Return the first of ever smaller models that should fit, or else the smallest of all."""
    settings = study.record.settings
    if not (settings.max_parameters or settings.max_latency_ms):
        return point
    given, dimensions = settings.space.given(), study.record.search_space.dimensions
    for smaller in ever_smaller(point, given, lambda name, x: nearest(dimensions[name], x)):
        if not _is_over(smaller, study, trials):
            break
    return study.family.in_effect(smaller)


def _is_over(point: Point, study: StoredStudy, trials: Collection[Trial]) -> bool:
    """Count a flat model's weights. Judge anything else by the trials that were refused."""
    record, settings = study.record, study.record.settings
    refusals = [Stop.TOO_SLOW, Stop.TOO_LARGE]
    if not settings.code.model and study.statistics.kind == "flat":
        n_parameters = record.n_folds * FlatModel.of(study.family.at(point)).n_parameters
        if settings.max_parameters and n_parameters > settings.max_parameters:
            return True
        refusals.remove(Stop.TOO_LARGE)

    for trial in trials:
        if trial.reason in refusals:
            excesses = settings.excesses(trial.n_parameters or 0, trial.latency_ms or 0)
            if (1 + max(excesses.values())) * _size(point, study) > _size(trial.params, study):
                return True
    return False


def _size(point: Point, study: StoredStudy) -> int:
    """Return about how many numbers a model computes for a row."""
    model = study.family.at(point)
    return values_per_row(model) * (model.params.depth + _OUTER_LAYERS)
