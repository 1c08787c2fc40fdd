"""Quiets Optuna, and gives it our search space. This loads no database, which is slow to import."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.exceptions import ExperimentalWarning

from hparam.space.dimensions import Dimension, Range


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna's log, and its warnings about experimental features."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def distribution_of(dimension: Dimension) -> BaseDistribution:
    """Return a dimension of the search space as Optuna stores it."""
    match dimension:
        case Range(low=low, high=high, log=log, step=step, is_whole=True):
            return IntDistribution(int(low), int(high), log, int(step or 1))
        case Range(low=low, high=high, log=log, step=step):
            return FloatDistribution(low, high, log, step)
        case _:
            return CategoricalDistribution(dimension)
