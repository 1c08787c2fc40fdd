"""Order statistics of a sample: quantiles that are values of it, and ranks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.schema.kinds import Floats


def column_quantiles(columns: Floats, shares: list[float]) -> Floats:
    """Return (shares, columns): the nearest value to each quantile. NaN is ignored, if possible."""
    last = np.maximum(np.count_nonzero(~np.isnan(columns), axis=0) - 1, 0)
    places = np.outer(shares, last).round().astype(np.intp)
    return np.take_along_axis(np.sort(columns, axis=0), places, axis=0)


def midranks(levels: NDArray[np.integer[Any]]) -> Floats:
    """Rank values that are numbered from 0 in increasing order. Ties share their middle rank."""
    counts = np.bincount(levels)
    return np.asarray((counts.cumsum() - counts / 2)[levels])
