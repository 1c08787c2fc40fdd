"""Chooses a trial's parameters and its seed."""

import hashlib
from collections.abc import Collection
from random import Random

import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from hparam.space.architecture import DECIDING
from hparam.space.dimensions import Point, nearest, nudged, varies
from hparam.space.parameters import RUN_TIME, Params
from hparam.study.optuna_support import distribution_of
from hparam.study.records import StudyRecord
from hparam.study.stored import StoredStudy, Trial, ranked

_EXPLORING_TRIALS = 10
_TRIALS_PER_ARCHITECTURE = 4
_N_RETUNED_LEADERS = 3


def propose(
    study: StoredStudy,
    trials: Collection[Trial],
    in_optuna: optuna.Study,
    trial: FrozenTrial,
    fixed: Point,
) -> Point:
    """Return a trial's parameters: those that are `fixed`, and all others that have an effect.

    Random draws are seeded by the trial's number, since Optuna stores no random state.
    """
    record, dimensions = study.record, study.record.search_space.dimensions
    seed = derive_seed(record.settings.seed, trial.number)
    planned = _planned(record, trial.number, trials, Random(seed)) or {}
    sampler: BaseSampler = RandomSampler(seed)
    if not planned and record.settings.sampler != "random":
        sampler = TPESampler(
            seed=seed, n_startup_trials=1, multivariate=True, group=True, constant_liar=True
        )
    space = sampler.infer_relative_search_space(in_optuna, trial)
    planned = planned or sampler.sample_relative(in_optuna, trial, space)

    point = dict(fixed)
    for name in sorted(dimensions, key=lambda name: name not in DECIDING):
        if name in point or not study.family.has_effect(name, point):
            continue
        value = planned.get(name)
        if value is None and varies(dimensions[name]):
            distribution = distribution_of(dimensions[name])
            value = sampler.sample_independent(in_optuna, trial, name, distribution)
        point[name] = nearest(dimensions[name], value)
    return point


def _planned(
    record: StudyRecord, number: int, trials: Collection[Trial], random: Random
) -> Point | None:
    """Return a trial's parameters, unless they are left to Optuna's sampler."""
    search_space = record.search_space
    if number < len(search_space.initial_trials):
        return search_space.initial_trials[number]
    if record.settings.sampler == "random":
        return None
    if number < _EXPLORING_TRIALS:
        # TPE needs trials to learn from, and those near a good one tell more than random ones.
        centre = random.choice(search_space.initial_trials)
        return {
            name: nudged(dimension, centre[name], random)
            for name, dimension in search_space.dimensions.items()
        }
    if search_space.trial_cost == "cheap" and number % _TRIALS_PER_ARCHITECTURE != 0:
        return _retuned_leader(record, trials, random)
    return None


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
        if name in RUN_TIME and leader.get(name)
    }
    return None if any(trial.params == point for trial in trials) else point


def derive_seed(*ingredients: object) -> int:
    """Return a 31-bit seed that depends only on the ingredients."""
    return int.from_bytes(hashlib.sha256(repr(ingredients).encode()).digest()[:4]) >> 1
