"""Quiets Optuna, and gives it our search space. This loads no database, which is slow to import."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.exceptions import ExperimentalWarning

from hparam.space.dimensions import Dimension, Point, Range, widened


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


def distributions_for(
    point: Point, dimensions: Mapping[str, Dimension]
) -> dict[str, BaseDistribution]:
    """Return a distribution that holds each of a trial's values, even one outside the space."""
    return {
        name: distribution_of(widened(dimensions.get(name, [value]), value))
        for name, value in point.items()
    }
