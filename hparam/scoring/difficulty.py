"""Learns from held-out residuals which rows are hard, as a product of a few simple factors.

A *clue* is something that is known when a row is predicted, such as one of its columns. Each factor
sorts the rows into bins by one clue. It must clearly help on rows that it was not fitted to, and
together the factors must make the intervals of those rows narrower on average.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hparam.base.records import Record
from hparam.schema.kinds import Floats
from hparam.schema.statistics import MIN_ROWS

Clues = Mapping[str, NDArray[Any]]
"""Flat arrays of one length. Floats are amounts, and integers stand for categories."""
Bins = NDArray[np.intp]

_N_BINS = 24  # One more holds what is missing, or a rare category.
_MERGERS = (1, 2, 4, 8)  # Neighbouring bins of an amount may share a factor.
_N_FOLDS = 10
_MAX_FACTORS = 8
_MIN_T = 2.5  # A gain must be this many standard errors, since many clues are tried.
_PRIOR_ROWS = 8
_USUAL_LEVELS = np.linspace(0.8, 0.95, 16)
_GROWTH_GRID = np.logspace(-7, 1, 33)  # As multiples of the mean prediction.
_GROWTH_ELEMENTS = 2**13
_MIN_GROWTH_GAIN = 0.25  # In Laplace log-likelihood for each residual.
_SMALLEST, _LARGEST = 1e-3, 6.0  # What one residual counts as, in units of its expected size.


class Factor(Record):
    clue: str
    edges: list[float] = Field(default_factory=list)
    """Between the bins of an amount. None of them is one row's value."""
    categories: list[int] = Field(default_factory=list)
    values: list[float] = Field(default_factory=list)
    """For each bin."""

    @classmethod
    def unfitted(cls, name: str, clue: NDArray[Any], n_least: float) -> Self:
        """Choose the bins. What is stored about one rests on at least `n_least` of the values."""
        if clue.dtype.kind != "f":
            found, counts = np.unique(clue, return_counts=True)
            common = np.argsort(-counts, kind="stable")[: min(_N_BINS, sum(counts >= n_least))]
            return cls(clue=name, categories=np.sort(found[common]).tolist())

        known = np.sort(clue[np.isfinite(clue)]).astype(np.float64)
        if len(known) < _N_BINS * n_least:
            return cls(clue=name)
        means = np.array([run.mean() for run in np.array_split(known, _N_BINS)])
        return cls(clue=name, edges=((means[1:] + means[:-1]) / 2).tolist())

    def bins(self, clue: NDArray[Any]) -> Bins:
        if self.edges:
            return np.where(np.isfinite(clue), np.searchsorted(self.edges, clue), _N_BINS)
        is_common = np.isin(clue, self.categories)
        return np.where(is_common, np.searchsorted(self.categories, clue), _N_BINS)

    def at(self, clue: NDArray[Any]) -> Floats:
        return np.take(self.values, self.bins(clue))


class Growth(Record):
    """How errors grow with the prediction, smoothly and without end, where sizes differ by far.

    Their variance is a constant, a part like that of counts, and a part that is a share of it.
    """

    floor: float
    counting: float

    @classmethod
    def fit(cls, sizes: Floats, predicted: Floats) -> Self | None:
        """Return the likeliest growth of residuals' `sizes`, if it explains much of them."""
        sizes, predicted = sizes[:_GROWTH_ELEMENTS], predicted[:_GROWTH_ELEMENTS]
        if not (len(sizes) >= _N_BINS * MIN_ROWS and sizes.any() and predicted.any()):
            return None

        def cost(expected: Floats) -> float:
            return float(np.log(np.mean(sizes / expected)) + np.log(expected).mean())

        grid = (np.abs(predicted).mean() * _GROWTH_GRID).tolist()
        options = [cls(floor=floor, counting=counting) for floor in grid for counting in grid]
        best = min(options, key=lambda growth: cost(growth.at(predicted)))
        gain = cost(np.ones(len(sizes))) - cost(best.at(predicted))
        return best if gain > _MIN_GROWTH_GAIN else None

    def at(self, predicted: NDArray[Any]) -> Floats:
        amounts = np.abs(predicted, dtype=np.float64)
        return np.asarray(np.sqrt(self.floor**2 + self.counting * amounts + amounts**2))


class _Candidate(NamedTuple):
    gain: float
    factor: Factor
    out_of_fold: Floats
    """(folds, bins): the factor's values without each fold."""


def fit_factors(sizes: Floats, rows: Bins, clues: Clues) -> tuple[list[Factor], Floats]:
    """Return factors that predict residuals' sizes, and their product for each of those.

    That product is out of fold, so the sizes over it are like those of new rows.
    """
    distinct, ranks = np.unique(rows, return_inverse=True)
    per_row, folds = len(rows) / len(distinct), ranks * _N_FOLDS // len(distinct)
    unfitted = [Factor.unfitted(name, clue, MIN_ROWS * per_row) for name, clue in clues.items()]
    bins = {x.clue: x.bins(clues[x.clue]) for x in unfitted}

    even = np.ones(len(sizes))
    if len(distinct) < _N_BINS * MIN_ROWS or not sizes.any():
        return [], even

    factors, product = [], even
    for _ in range(_MAX_FACTORS):
        left = sizes / product
        left = (left / left.mean()).clip(_SMALLEST, _LARGEST)
        found = [
            candidate
            for each in unfitted
            for candidate in _candidates(each, left / left.mean(), folds, bins[each.clue], per_row)
        ]
        if not found:
            break
        best = max(found, key=lambda candidate: candidate.gain)
        factors.append(best.factor)
        product = product * best.out_of_fold[folds, bins[best.factor.clue]]
    is_narrower = _mean_width(sizes, product) < _mean_width(sizes, even)
    return (factors, product) if is_narrower else ([], even)


def _mean_width(sizes: Floats, product: Floats) -> float:
    """Return how wide intervals of these proportions are, over the levels that people ask for."""
    return float(product.mean() * np.quantile(sizes / product, _USUAL_LEVELS).mean())


def _candidates(
    factor: Factor, sizes: Floats, folds: Bins, bins: Bins, per_row: float
) -> Iterator[_Candidate]:
    """Yield the fits of one factor that clearly raise a Laplace likelihood, out of fold."""
    cells, shape = folds * (_N_BINS + 1) + bins, (_N_FOLDS, _N_BINS + 1)
    sums, counts = (
        np.bincount(cells, x, np.prod(shape)).reshape(shape) / per_row for x in (sizes, None)
    )
    for merger in _MERGERS if factor.edges else _MERGERS[:1]:
        groups = np.arange(_N_BINS + 1) // merger
        is_merged = groups[:, None] == groups
        own_sums, own_counts = sums @ is_merged, counts @ is_merged
        all_sums, all_counts = own_sums.sum(axis=0), own_counts.sum(axis=0)

        others = _shrunk_means(all_sums - own_sums, all_counts - own_counts)
        gains = (sums - sums / others - counts * np.log(others)).sum(axis=1)
        if gains.mean() > _MIN_T * gains.std(ddof=1) / np.sqrt(_N_FOLDS):
            values = _shrunk_means(all_sums, all_counts).round(6).tolist()
            yield _Candidate(gains.sum(), factor.model_copy(update={"values": values}), others)


def _shrunk_means(sums: Floats, n_rows: Floats) -> Floats:
    """Return each bin's mean size, drawn towards 1. That of a few rows is 1, and reveals none."""
    means = np.maximum(sums / np.maximum(n_rows, 1), _SMALLEST)
    return np.where(n_rows < MIN_ROWS, 1.0, means ** (n_rows / (n_rows + _PRIOR_ROWS)))
