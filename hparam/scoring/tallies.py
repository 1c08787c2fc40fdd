"""Running sums whose result does not depend on how the rows were batched."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hparam.schema.kinds import Floats

_N_BUCKETS = 4096  # Units that share a bucket count as one, which biases nothing.


class Estimate(NamedTuple):
    value: float
    standard_error: float


UNDEFINED = Estimate(math.nan, math.nan)


@dataclass(slots=True)
class LossTally:
    """Total loss over total weight, with a standard error over the independent units."""

    n_rows: int = 0
    sums: Floats = field(default_factory=lambda: np.zeros(2))
    products: Floats = field(default_factory=lambda: np.zeros((2, 2)))
    by_bucket: Floats = field(default_factory=lambda: np.zeros((2, _N_BUCKETS)))
    """The units' losses and weights. All are 0 if each row is independent."""

    def add(self, losses: Floats, weights: Floats, units: NDArray[Any] | None = None) -> None:
        """Add rows, each given as the weighted sum of its losses and its total weight."""
        pairs = np.stack([losses, weights])
        self.n_rows += int(np.count_nonzero(weights))
        self.sums += pairs.sum(axis=1)
        self.products += np.einsum("im,jm->ij", pairs, pairs)  # `@` would wake BLAS threads.
        if units is not None:
            buckets = np.asarray(units % _N_BUCKETS, np.intp)
            self.by_bucket += [np.bincount(buckets, each, _N_BUCKETS) for each in pairs]

    def merge(self, other: "LossTally") -> None:
        self.n_rows += other.n_rows
        self.sums += other.sums
        self.products += other.products
        self.by_bucket += other.by_bucket

    @property
    def mean(self) -> float:
        loss, weight = self.sums.tolist()
        return float(loss / weight) if weight else math.nan

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.mean, self.standard_error)

    @property
    def standard_error(self) -> float:
        """NaN with fewer than four units."""
        n_units = np.count_nonzero(self.by_bucket[1])
        if n_units == 0:
            return self._error_over_rows
        if n_units < 4 or not math.isfinite(self.mean):
            return math.nan
        # With few units the error is itself uncertain. This is the variance of Student's t.
        squares = np.square(self.by_bucket[0] - self.mean * self.by_bucket[1]).sum()
        return math.sqrt(squares * n_units / (n_units - 3)) / float(self.sums[1])

    @property
    def n_effective(self) -> float:
        """How many independent rows would give the mean as precisely."""
        over_rows, over_units = self._error_over_rows, self.standard_error
        if math.isnan(over_units):
            return math.nan
        if over_units > over_rows:
            return self.n_rows * (over_rows / over_units) ** 2
        return self.n_rows

    @property
    def _error_over_rows(self) -> float:
        if self.n_rows < 2 or not math.isfinite(self.mean):
            return math.nan
        # The mean is a ratio, so its error comes from the residuals loss - mean * weight.
        contrast = np.array([1, -self.mean])
        squares = max(float(contrast @ self.products @ contrast), 0.0)
        return math.sqrt(squares * self.n_rows / (self.n_rows - 1)) / float(self.sums[1])


class ColumnMoments:
    """The weighted mean and variance of each column, from elements in any order."""

    def __init__(self, n_columns: int) -> None:
        self.weight = np.zeros(n_columns)
        self.mean = np.zeros(n_columns)
        self.squares = np.zeros(n_columns)
        """The weighted sum of squared distances from the mean."""

    def add(self, columns: NDArray[np.intp], values: Floats, weights: Floats) -> None:
        def per_column(terms: Floats) -> Floats:
            return np.bincount(columns, terms, minlength=len(self.weight)).astype(np.float64)

        weight = per_column(weights)
        mean = ratio(per_column(weights * values), weight)
        squares = per_column(weights * (values - mean[columns]) ** 2)
        self._combine(weight, mean, squares)

    def merge(self, other: "ColumnMoments") -> None:
        self._combine(other.weight, other.mean, other.squares)

    def _combine(self, weight: Floats, mean: Floats, squares: Floats) -> None:
        """Add the moments of more values. Centred sums avoid the cancellation of raw squares."""
        share = ratio(weight, self.weight + weight)
        self.squares += squares + (mean - self.mean) ** 2 * self.weight * share
        self.mean += (mean - self.mean) * share
        self.weight += weight

    @property
    def deviation(self) -> Floats:
        return np.sqrt(ratio(self.squares, self.weight))


class RankingTally:
    """The weight of two classes at each score. Beyond `MAX_HELD` scores, they are rounded."""

    MAX_HELD = 2**21

    def __init__(self) -> None:
        self._chunks: list[Floats] = [np.zeros((3, 0))]
        """The first is sorted."""
        self._n_held = 0

    def add(self, probabilities: Floats, labels: Floats, weights: Floats) -> None:
        self._chunks.append(np.stack([probabilities, weights * labels, weights * (1 - labels)]))
        self._n_held += len(labels)
        if self._n_held > self.MAX_HELD:
            held = np.concatenate(self._chunks, axis=1)
            held[0] = _rounded(held[0])
            self._chunks = [_by_falling_score(held)]
            self._n_held = self._chunks[0].shape[1]

    def merge(self, other: "RankingTally") -> None:
        self._chunks += other._chunks
        self._n_held += other._n_held

    def by_falling_score(self) -> Floats:
        """Return (3, n): each distinct score, and the weights of its positives and negatives."""
        if len(self._chunks) > 1:
            self._chunks = [_by_falling_score(np.concatenate(self._chunks, axis=1))]
        return self._chunks[0]


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Divide, giving 0 where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _by_falling_score(held: Floats) -> Floats:
    """Merge the columns (score, positive weight, negative weight) that have equal scores."""
    scores, group = np.unique(-held[0], return_inverse=True)
    return np.stack([-scores, np.bincount(group, held[1]), np.bincount(group, held[2])])


def _rounded(probabilities: Floats) -> Floats:
    """Round to a thousandth of a logit, so that values near 0 and 1 stay distinct."""
    clipped = probabilities.clip(1e-15, 1 - 1e-15)
    odds: Floats = np.exp(np.log(clipped / (1 - clipped)).round(3))
    return np.divide(odds, 1 + odds)
