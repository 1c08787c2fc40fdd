"""Chooses a trial's parameters and its seed."""

import hashlib
from collections.abc import Collection
from random import Random
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler

from hparam.policy.search_space import SearchSpace
from hparam.space.dimensions import Dimension, Point, Range, nudged
from hparam.space.parameters import RUN_TIME, Params
from hparam.study.optuna_support import distribution_of
from hparam.study.records import StudyRecord
from hparam.study.stored import Trial, ranked

_EXPLORING_TRIALS = 10
_TRIALS_PER_ARCHITECTURE = 4
_N_RETUNED_LEADERS = 3


def sampler_for(record: StudyRecord, number: int, trials: Collection[Trial]) -> BaseSampler:
    """Return a sampler for one trial, seeded by its number since Optuna stores no random state."""
    search_space = record.search_space
    seed = derive_seed(record.settings.seed, number)
    random = Random(seed)
    may_retune = search_space.trial_cost == "cheap" and number % _TRIALS_PER_ARCHITECTURE != 0
    if number < len(search_space.initial_trials):
        point = search_space.initial_trials[number]
    elif record.settings.sampler == "random":
        return RandomSampler(seed)
    elif number < _EXPLORING_TRIALS:
        # TPE needs trials to learn from, and those near a good one teach more than random ones.
        centre = random.choice(search_space.initial_trials)
        point = {
            name: nudged(dimension, centre[name], random)
            for name, dimension in search_space.dimensions.items()
        }
    elif may_retune and (retuned := _retuned_leader(record, trials, random)):
        point = retuned
    else:
        return TPESampler(seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True)
    return PartialFixedSampler(point, RandomSampler(seed))


def _retuned_leader(record: StudyRecord, trials: Collection[Trial], random: Random) -> Point | None:
    """Return a leader's architecture with other run-time values. Its graphs are already made."""
    leaders: dict[object, Point] = {}
    for trial in ranked(trials, record.objective):
        if trial.state == "complete":
            leaders.setdefault(Params.at(trial.params).graph_key, trial.params)
    if not leaders:
        return None

    leader = random.choice(list(leaders.values())[:_N_RETUNED_LEADERS])
    point = leader | {
        name: nudged(dimension, leader[name], random)
        for name, dimension in record.search_space.dimensions.items()
        if name in RUN_TIME and leader[name]
    }
    return None if any(trial.params == point for trial in trials) else point


def suggest(trial: optuna.Trial, search_space: SearchSpace) -> Point:
    """Return a trial's parameters. One that already has them gets the same ones again."""
    return {name: _suggest(trial, name, d) for name, d in search_space.dimensions.items()}


def _suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    match distribution_of(dimension):
        case IntDistribution(low=low, high=high, log=log, step=step):
            return trial.suggest_int(name, low, high, step=step, log=log)
        case FloatDistribution() as floats:
            value = trial.suggest_float(
                name, floats.low, floats.high, step=floats.step, log=floats.log
            )
            return tidied(dimension, value)
        case CategoricalDistribution(choices=choices):
            return trial.suggest_categorical(name, choices)


def tidied(dimension: Dimension, value: Any) -> Any:
    """Return 0.15 where steps of 0.05 gave 0.15000000000000002."""
    return round(value, 12) if isinstance(dimension, Range) and dimension.step else value


def derive_seed(*ingredients: object) -> int:
    """Return a 31-bit seed that depends only on the ingredients."""
    return int.from_bytes(hashlib.sha256(repr(ingredients).encode()).digest()[:4]) >> 1
