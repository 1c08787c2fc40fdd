"""A ridge regression in which each group of columns is shrunk as much as the data suggests.

With a dozen parameters and fifty trials, least squares would fit the noise. Here a group that
explains nothing takes up no degrees of freedom. This is MacKay's relevance determination.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hparam.schema.kinds import Floats

_N_ROUNDS = 30
_MIN_PENALTY, _MAX_PENALTY = 1e-3, 1e3
_PRIOR_VARIANCE = 0.1  # Of the noise, counted as one more row. It keeps a perfect fit modest.


class _Fit(NamedTuple):
    weights: Floats
    covariance: Floats
    freedoms: Floats
    """How much of a degree of freedom each weight takes up."""
    noise_variance: float
    noise_freedoms: float


class Levels(NamedTuple):
    """A fit's means at some settings."""

    means: Floats
    covariance: Floats
    freedoms: float
    """The degrees of freedom of the estimate of the noise."""

    @property
    def z_scores(self) -> Floats:
        """How surely each mean is above each other, by Wallace's normal form of Student's t."""
        variances = self.covariance.diagonal()
        of_differences = np.maximum(variances[:, None] + variances - 2 * self.covariance, 1e-12)
        t = (self.means[:, None] - self.means) / np.sqrt(of_differences)
        squares = (self.freedoms - 0.5) * np.log1p(t**2 / self.freedoms)
        return np.asarray(np.sign(t) * np.sqrt(squares))


class GroupedRegression:
    """Fits a constant and (rows, columns) groups to `targets`, whose variance is about 1."""

    def __init__(self, groups: Sequence[Floats], targets: Floats) -> None:
        self._groups, self._targets = groups, targets
        self._columns = np.hstack([np.ones((len(targets), 1)), *groups])
        self._gram = self._columns.T @ self._columns
        ends = np.cumsum([1, *(group.shape[1] for group in groups)])
        self._places = [slice(start, end) for start, end in pairwise(ends)]

        self._penalties = np.ones(ends[-1])
        self._penalties[0] = _MIN_PENALTY
        for _ in range(_N_ROUNDS):
            fit = self._fit(self._penalties)
            for own in self._places:
                variance = np.sum(fit.weights[own] ** 2) / max(fit.freedoms[own].sum(), 1e-9)
                penalty = fit.noise_variance / max(variance, 1e-9)
                self._penalties[own] = np.clip(penalty, _MIN_PENALTY, _MAX_PENALTY)

    def explained_variances(self) -> Floats:
        """Return the variance over the rows of each group's term."""
        weights = self._fit(self._penalties).weights
        terms = zip(self._groups, self._places, strict=True)
        return np.array([np.var(group @ weights[own]) for group, own in terms])

    def levels(self, group: int, settings: Floats) -> Levels:
        """Return the fit's means where all the other groups are 0.

        Each row of `settings` has values for the group's columns. That group is not shrunk.
        """
        own, penalties = self._places[group], self._penalties.copy()
        penalties[own] = _MIN_PENALTY
        fit = self._fit(penalties)

        rows = np.zeros((len(settings), len(penalties)))
        rows[:, 0], rows[:, own] = 1, settings
        return Levels(rows @ fit.weights, rows @ fit.covariance @ rows.T, fit.noise_freedoms)

    def _fit(self, penalties: Floats) -> _Fit:
        inverse = np.linalg.inv(self._gram + np.diag(penalties))
        weights = inverse @ self._columns.T @ self._targets
        freedoms = 1 - penalties * inverse.diagonal()

        squares = np.sum((self._targets - self._columns @ weights) ** 2)
        n_left = max(len(self._targets) - freedoms.sum(), 0) + 1
        noise_variance = float((squares + _PRIOR_VARIANCE) / n_left)
        return _Fit(weights, noise_variance * inverse, freedoms, noise_variance, n_left)
