"""Prediction intervals for numbers, by split conformal prediction from held-out residuals."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hparam.base.records import Record
from hparam.schema.kinds import Floats
from hparam.schema.schema import Head
from hparam.schema.statistics import MIN_ROWS
from hparam.scoring.difficulty import Clues, Factor, Growth, fit_factors
from hparam.scoring.elements import Elements
from hparam.scoring.tallies import ratio

_PERMILLES = np.sort([*range(500, 1000, 10), 975, 995, 999])
_MAX_RUNS = 2000
_MAX_FITTED = 2**15
_PREDICTION = "the prediction"  # The one clue that every model has.


class Residuals(Record):
    """How far one head's predictions were from held-out targets, after any transform.

    A residual's usual size is its element's scale, times any growth, times its row's factors.
    """

    scales: list[float]
    """For each element, the root mean square of its residuals over their growth and factors."""
    growth: Growth | None = None
    factors: list[Factor] = Field(default_factory=list)
    levels: list[float]
    """Increasing. Few rows cannot vouch for the highest levels, which are then left out."""
    quantiles: list[float]
    """For each level, the multiple of the usual size within which that share of residuals lies."""
    is_nonnegative: bool = False
    """Whether no held-out target was below 0."""
    imitation: Self | None = None
    """For a student, how far it is from its teacher. The rest is then of the teacher."""

    @classmethod
    def of(cls, elements: Elements, predicted: Floats, clues: Clues) -> Self:
        """`clues` are by row. Every element counts once, whatever its row's weight."""
        if len(np.unique(elements.rows)) < MIN_ROWS:
            return cls(scales=[0.0] * elements.head.n_elements, levels=[], quantiles=[])
        head = elements.head
        sizes = np.abs(head.transformed(predicted) - head.transformed(elements.targets))

        # The factors are fitted to some of the elements, and judged on those out of fold.
        picks = np.random.default_rng(0).permutation(len(sizes))[:_MAX_FITTED]
        if growth := Growth.fit(sizes[picks], predicted[picks]):
            sizes /= growth.at(predicted)
        relative = ratio(sizes, _scales(elements, sizes)[elements.columns])
        rows = elements.rows[picks]
        fitted = {_PREDICTION: predicted[picks]} | {name: x[rows] for name, x in clues.items()}
        factors, out_of_fold = fit_factors(relative[picks], rows, fitted)
        product = _product(factors, clues, elements.rows, predicted)
        product[picks] = out_of_fold

        scales = _scales(elements, sizes / product)
        middles, means = _mean_by_rank(
            ratio(sizes, scales[elements.columns] * product), elements.rows
        )

        # A new residual is as likely to take any of the n + 1 ranks.
        ranks = np.ceil((len(sizes) + 1) * _PERMILLES / 1000)
        is_known = ranks <= middles[-1]
        return cls(
            scales=scales.tolist(),
            growth=growth,
            factors=factors,
            levels=(_PERMILLES[is_known] / 1000).tolist(),
            quantiles=np.interp(ranks[is_known], middles, means).tolist(),
            is_nonnegative=bool(elements.targets.min() >= 0),
        )

    def bounds(
        self, head: Head, predicted: NDArray[Any], clues: Clues, level: float
    ) -> dict[str, NDArray[Any]]:
        """Return `low` and `high`, for the lowest of `levels` that is at least `level`."""
        reach = self._reach(head, predicted, clues, level)
        if self.imitation:
            reach = np.hypot(reach, self.imitation._reach(head, predicted, clues, level))

        centre = head.transformed(predicted.astype(np.float64))
        lowest = 0 if self.is_nonnegative else -np.inf
        limits = (lowest, np.inf) if head.rules.has_units else (0, 1)
        return {
            name: head.untransformed(centre + sign * reach).clip(*limits).astype(predicted.dtype)
            for name, sign in (("low", -1), ("high", 1))
        }

    def _reach(self, head: Head, predicted: NDArray[Any], clues: Clues, level: float) -> Floats:
        rows = np.arange(predicted.size) // head.n_elements
        product = _product(self.factors, clues, rows, predicted.ravel()).reshape(predicted.shape)
        if self.growth:
            product *= self.growth.at(predicted)
        quantile = np.take(self.quantiles, np.searchsorted(self.levels, level), mode="clip")
        return np.asarray(quantile * np.reshape(self.scales, head.shape) * product)


def _scales(elements: Elements, sizes: Floats) -> Floats:
    """Return each element's root mean square. One that is rarely scored gets the largest."""
    columns, n_elements = elements.columns, elements.head.n_elements
    counts = np.bincount(columns, minlength=n_elements)
    scales = np.sqrt(np.bincount(columns, sizes**2, n_elements) / np.maximum(counts, 1))
    is_rare = counts < MIN_ROWS
    scales[is_rare] = scales[~is_rare].max(initial=np.sqrt(np.mean(sizes**2)))
    return np.asarray(scales)


def _product(
    factors: list[Factor], clues: Clues, rows: NDArray[np.intp], predicted: NDArray[Any]
) -> Floats:
    """Multiply the factors of some elements, given their rows and their predictions."""
    product = np.ones(len(rows))
    for each in factors:
        product *= (
            each.at(predicted) if each.clue == _PREDICTION else each.at(clues[each.clue])[rows]
        )
    return product


def _mean_by_rank(sizes: Floats, rows: NDArray[np.intp]) -> tuple[list[float], list[float]]:
    """Split the sorted sizes into runs of enough rows. Return each run's middle rank and its mean.

    An exact quantile would be the residual of one row.
    """
    order = np.argsort(sizes)
    runs = np.array_split(order, min(len(order) // MIN_ROWS, _MAX_RUNS))
    while any(len(np.unique(rows[run])) < MIN_ROWS for run in runs):
        runs = np.array_split(order, len(runs) // 2)
    lengths = np.array([len(run) for run in runs])
    middles = lengths.cumsum() - (lengths - 1) / 2
    return middles.tolist(), [float(sizes[run].mean()) for run in runs]
