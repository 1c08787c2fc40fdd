"""Chooses a trial's parameters and its seed."""

import hashlib
from collections.abc import Collection
from random import Random
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler

from hparam.policy.schedule import Stop
from hparam.policy.search_space import SearchSpace
from hparam.settings.dimensions import Dimension, nearest, nudged
from hparam.settings.space import Params, Point
from hparam.study.optuna_support import distribution_of
from hparam.study.records import StudyRecord
from hparam.study.stored import Trial

_EXPLORING_TRIALS = 10
_EXPLORING_SPREAD = 0.25


def sampler_for(record: StudyRecord, number: int, trials: Collection[Trial]) -> BaseSampler:
    """Return a sampler for one trial, seeded by its number since Optuna stores no random state."""
    search_space = record.search_space
    seed = derive_seed(record.settings.seed, number)
    if number < len(search_space.initial_trials):
        point = search_space.initial_trials[number]
    elif smaller := _smaller_point(search_space, number, trials):
        point = smaller
    elif record.settings.sampler == "random":
        return RandomSampler(seed)
    elif number < _EXPLORING_TRIALS:
        # TPE needs trials to learn from, and those near a good one teach more than random ones.
        random = Random(seed)
        centre = random.choice(search_space.initial_trials)
        point = {
            name: nudged(dimension, centre[name], _EXPLORING_SPREAD, random)
            for name, dimension in search_space.dimensions.items()
        }
    else:
        return TPESampler(seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True)
    return PartialFixedSampler(point, RandomSampler(seed))


def _smaller_point(
    search_space: SearchSpace, number: int, trials: Collection[Trial]
) -> Point | None:
    """Return a smaller model than the last, if every model so far was over a serving limit."""
    reasons = {trial.reason for trial in trials if trial.n_parameters is not None}
    if not reasons or not reasons <= {Stop.TOO_LARGE, Stop.TOO_SLOW}:
        return None

    first = Params.at(search_space.initial_trials[0])
    n_halvings = number - len(search_space.initial_trials) + 1
    wanted = first.point | {
        "members": 1,
        "width": first.width >> n_halvings,
        "depth": first.depth + 1 - n_halvings,
        "embedding": first.embedding if n_halvings < 3 else "none",
    }
    point = {name: nearest(each, wanted[name]) for name, each in search_space.dimensions.items()}
    return None if any(trial.params == point for trial in trials) else point


def suggest(trial: optuna.Trial, search_space: SearchSpace) -> Params:
    """Return a trial's parameters. One that already has them gets the same ones again."""
    return Params.at(
        {name: _suggest(trial, name, d) for name, d in search_space.dimensions.items()}
    )


def _suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    match distribution_of(dimension):
        case IntDistribution(low=low, high=high, log=log, step=step):
            return trial.suggest_int(name, low, high, step=step, log=log)
        case FloatDistribution() as floats:
            value = trial.suggest_float(
                name, floats.low, floats.high, step=floats.step, log=floats.log
            )
            return round(value, 12) if floats.step else value  # Not 0.15000000000000002.
        case CategoricalDistribution(choices=choices):
            return trial.suggest_categorical(name, choices)


def derive_seed(*ingredients: object) -> int:
    """Return a 31-bit seed that depends only on the ingredients."""
    return int.from_bytes(hashlib.sha256(repr(ingredients).encode()).digest()[:4]) >> 1
