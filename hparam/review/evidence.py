"""The statistics behind the advice: which parameters matter, and which differences are noise."""

import math
import warnings
from functools import reduce

from hparam.base.messages import skipping_damage
from hparam.exporting.ensemble import mean_predictions
from hparam.schema.kinds import Floats
from hparam.scoring.scorer import predict_constant
from hparam.space.dimensions import Choice, widened
from hparam.space.parameters import Params
from hparam.study.records import Result
from hparam.study.sample import Predictions, error_of_mean
from hparam.study.stored import StoredStudy, Trial

MIN_TRIALS = 10
TOP_SHARE = 0.2
"""The share of the trials that count as the best."""

T_VALUE = 2.0  # The standard errors in a two-sided 95% interval.


def compared_trials(study: StoredStudy) -> list[Trial]:
    """Return the best trial of each architecture, best first. If those are few, return all.

    A search repeats its leaders' architectures, which would make their every part look important.
    """
    distinct: dict[object, Trial] = {}
    for trial in study.scored:
        distinct.setdefault(Params.at(trial.params).graph_key, trial)
    return list(distinct.values()) if len(distinct) >= MIN_TRIALS else study.scored


def values_of(name: str, trials: list[Trial]) -> list[Choice]:
    """Return a parameter's values in the trials that have it. It has no effect on the others."""
    return [trial.params[name] for trial in trials if name in trial.params]


def importances(study: StoredStudy) -> dict[str, float]:
    """Return how much each parameter sets the best trials apart, by Optuna's PED-ANOVA.

    The shares add up to 1, the largest first. With too few trials there are none. Only ranks are
    used, since a pruned trial's value is from early in its training.
    """
    trials = compared_trials(study)
    dimensions = study.record.search_space.dimensions
    varied = [name for name in dimensions if len(set(values_of(name, trials))) > 1]
    if len(trials) < MIN_TRIALS or not varied:
        return {}

    import optuna

    from hparam.study.optuna_support import distribution_of, quiet_optuna

    space = {}
    for name in varied:  # A final is longer than the space allows.
        space[name] = distribution_of(reduce(widened, values_of(name, trials), dimensions[name]))
    with quiet_optuna(), warnings.catch_warnings(action="ignore"):
        ranks = optuna.create_study()
        for rank, trial in enumerate(trials):
            params = {name: trial.params[name] for name in varied if name in trial.params}
            own = {name: space[name] for name in params}
            ranks.add_trial(optuna.create_trial(params=params, distributions=own, value=rank))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=TOP_SHARE)
        return optuna.importance.get_param_importances(ranks, evaluator=evaluator)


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
