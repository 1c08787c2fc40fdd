"""Quantiles that are values of the sample, for many columns at once."""

import numpy as np

from hparam.scoring.tallies import Floats


def column_quantiles(columns: Floats, shares: list[float]) -> Floats:
    """Return (shares, columns): the nearest value to each quantile. NaN is ignored, if possible."""
    last = np.maximum(np.count_nonzero(~np.isnan(columns), axis=0) - 1, 0)
    places = np.outer(shares, last).round().astype(np.intp)
    return np.take_along_axis(np.sort(columns, axis=0), places, axis=0)
