"""Prediction intervals for numbers, by split conformal prediction from held-out residuals."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hparam.base.records import Record
from hparam.schema.kinds import Floats
from hparam.schema.schema import Head
from hparam.schema.statistics import MIN_ROWS
from hparam.scoring.elements import Elements
from hparam.scoring.tallies import ratio

_PERMILLES = np.sort([*range(500, 1000, 10), 975, 995, 999])
_MAX_RUNS = 2000


class Residuals(Record):
    """How far one head's predictions were from held-out targets, after any transform."""

    scales: list[float]
    """For each element, the root mean square of its residuals."""
    levels: list[float]
    """Increasing. Few rows cannot vouch for the highest levels, which are then left out."""
    quantiles: list[float]
    """For each level, the size within which that share of the residuals lies, in `scales`."""

    @classmethod
    def of(cls, elements: Elements, predicted: Floats) -> Self:
        """Every element counts once, whatever its row's weight."""
        head, columns = elements.head, elements.columns
        sizes = np.abs(head.transformed(predicted) - head.transformed(elements.targets))
        if len(np.unique(elements.rows)) < MIN_ROWS:
            return cls(scales=[0.0] * head.n_elements, levels=[], quantiles=[])

        counts = np.bincount(columns, minlength=head.n_elements)
        scales = np.sqrt(np.bincount(columns, sizes**2, head.n_elements) / np.maximum(counts, 1))
        is_rare = counts < MIN_ROWS
        scales[is_rare] = scales[~is_rare].max(initial=np.sqrt(np.mean(sizes**2)))
        middles, means = _mean_by_rank(ratio(sizes, scales[columns]), elements.rows)

        # A new residual is as likely to take any of the n + 1 ranks.
        ranks = np.ceil((len(sizes) + 1) * _PERMILLES / 1000)
        is_known = ranks <= middles[-1]
        quantiles = np.interp(ranks[is_known], middles, means)
        levels = _PERMILLES[is_known] / 1000
        return cls(scales=scales.tolist(), levels=levels.tolist(), quantiles=quantiles.tolist())

    def plus(self, other: Self) -> Self:
        """Return the residuals of a model that makes these errors, and independently others."""
        return self.model_copy(update={"scales": np.hypot(self.scales, other.scales).tolist()})

    def bounds(self, head: Head, predicted: NDArray[Any], level: float) -> dict[str, NDArray[Any]]:
        """Return `low` and `high`, for the lowest of `levels` that is at least `level`."""
        quantile = self.quantiles[np.searchsorted(self.levels, level)]
        reach = quantile * np.reshape(self.scales, head.shape)
        centre = head.transformed(predicted.astype(np.float64))
        limits = (-np.inf, np.inf) if head.rules.has_units else (0, 1)
        return {
            name: head.untransformed(centre + sign * reach).clip(*limits).astype(predicted.dtype)
            for name, sign in (("low", -1), ("high", 1))
        }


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
