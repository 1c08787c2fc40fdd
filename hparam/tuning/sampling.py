"""Chooses a trial's parameters and its seed."""

import hashlib
from typing import Any

import optuna
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler

from hparam.core.settings import Settings
from hparam.core.space import Dimension, Params, Range, is_whole

_RANDOM_TRIALS = 10


def sampler_for(settings: Settings, number: int) -> BaseSampler:
    """Optuna stores no random state, so each trial gets a sampler seeded by its own number."""
    seed = derive_seed(settings.seed, number)
    if settings.sampler == "grid":
        return PartialFixedSampler(settings.space.grid()[number], RandomSampler(seed))

    sampler: BaseSampler = RandomSampler(seed)
    if settings.sampler == "tpe":
        sampler = TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
        )
    return PartialFixedSampler(settings.space.defaults(), sampler) if number == 0 else sampler


def suggest(trial: optuna.Trial, settings: Settings) -> Params:
    """A trial that already has its parameters gets the same ones again."""
    dimensions = settings.space.dimensions()
    return Params(**{name: _suggest(trial, name, each) for name, each in dimensions.items()})


def _suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    match dimension:
        case Range(low=low, high=high, log=log, step=step) if is_whole(name):
            return trial.suggest_int(name, int(low), int(high), step=int(step or 1), log=log)
        case Range(low=low, high=high, log=log, step=step):
            value = trial.suggest_float(name, low, high, step=step, log=log)
            return round(value, 12) if step else value
        case _:
            return trial.suggest_categorical(name, dimension)


def derive_seed(*ingredients: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(ingredients).encode()).digest()[:4]) >> 1
