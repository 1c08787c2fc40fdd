"""The survey: every second sampled trial is the leading model again, at another depth and width.

TPE changes everything at once, and drops a size after a few poor trials. That leaves too little to
tell what the size did. Here all else is held alike, and the sizes are spread evenly.
"""

import optuna
from optuna.samplers import QMCSampler

from hparam.space.dimensions import Point, nearest, varies
from hparam.study.optuna_support import distribution_of, quiet_optuna
from hparam.study.records import StudyRecord

_SIZES = {"depth", "width"}
_N_TRIALS = 20


def plan_survey(record: StudyRecord) -> dict[int, Point]:
    """Return the sizes to try, by the number of the trial."""
    space = record.search_space
    sizes = {name: x for name, x in space.dimensions.items() if name in _SIZES and varies(x)}
    if not (sizes and _has_room(record)):
        return {}

    distributions = {name: distribution_of(each) for name, each in sizes.items()}
    with quiet_optuna():
        sampler = QMCSampler(qmc_type="halton", scramble=True, seed=record.settings.seed)
        study = optuna.create_study()
        study.ask()

    survey = {}
    for i in range(_N_TRIALS):
        drawn = sampler.sample_relative(study, study.trials[0], distributions)
        number = len(space.initial_trials) + 2 * i + 1
        survey[number] = {name: nearest(sizes[name], value) for name, value in drawn.items()}
    return survey


def _has_room(record: StudyRecord) -> bool:
    """Return whether the trials are not needed for the user's ranges, model or serving limits."""
    settings = record.settings
    explored = {name for name, each in settings.space.given().items() if varies(each)}
    if explored - _SIZES or settings.code.model:
        return False
    return settings.sampler == "tpe" and not (settings.max_parameters or settings.max_latency_ms)
