"""Says which differences between two models' scores are only noise."""

import math

from hparam.base.messages import skipping_damage
from hparam.exporting.ensemble import mean_predictions
from hparam.schema.kinds import Floats
from hparam.scoring.baselines import predict_constant
from hparam.study.records import Result
from hparam.study.sample import Predictions, error_of_mean
from hparam.study.stored import StoredStudy, Trial

T_VALUE = 2.0  # The standard errors in a two-sided 95% interval.


def noise_between(study: StoredStudy, trial: Trial, others: list[tuple[Trial, float]]) -> float:
    """Return how far apart the choice of validation rows alone could put two models' values.

    One is `trial`. The other is the weighted mean of `others`, or with none a constant prediction.
    The result is NaN if predictions are missing or damaged, or too few groups of rows have a value.
    """
    needed = [trial, *(other for other, _ in others)]
    if all(study.files(each).predictions.exists() for each in needed):
        with skipping_damage():
            own = _values_by_group(study, study.predictions(trial))
            other = mean_predictions(study, others) if others else _constant_predictions(study)
            return T_VALUE * error_of_mean(own - _values_by_group(study, other))
    return math.nan


def _constant_predictions(study: StoredStudy) -> Predictions:
    heads = zip(study.sample.schema.heads, study.sample.elements, strict=True)
    return [predict_constant(elements, study.statistics.heads[name]) for name, elements in heads]


def _values_by_group(study: StoredStudy, predictions: Predictions) -> Floats:
    """Return the objective on groups of rows, all at the thresholds that the whole sample chose."""
    sample, statistics, objective = study.sample, study.statistics, study.objective
    chosen = Result.of(sample.score(predictions, statistics, objective), objective).thresholds
    return sample.values_by_group(predictions, statistics, objective.at(chosen))
