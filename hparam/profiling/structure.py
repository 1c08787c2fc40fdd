"""Looks at a sample of each input, to tell signals and boards from lists of unrelated numbers."""

import math
import warnings

import numpy as np

from hparam.data.dataset import Dataset
from hparam.schema.kinds import Floats
from hparam.scoring.tallies import ratio
from hparam.space.readings import MIN_STEPS, Structure

_SAMPLE_ROWS = 1000
_SAMPLE_VALUES = 2**20
_LAGS = (1, 2, 3, 4)
_MIN_CORRELATION = 0.1
_SMOOTH_CORRELATION = 0.9
_MAX_SCALE_RATIO = 4.0


def find_structures(dataset: Dataset) -> dict[str, Structure]:
    """Return the structure of each numeric input that has one axis or two."""
    schema, training = dataset.schema, dataset.splits["training"]
    rows = training.sample(min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // training.row_values, 8)))
    with warnings.catch_warnings(action="ignore"):  # The values have not been checked yet.
        return {
            name: _structure(rows[name].astype(np.float64))
            for name in schema.inputs
            if schema.arrays[name].is_dense and rows[name].ndim in (2, 3)
        }


def _structure(rows: Floats) -> Structure:
    if rows.ndim == 2:
        return Structure(is_signal=_is_signal(rows))
    return Structure(
        is_signal=_is_signal(rows),
        is_signal_across=_is_signal(rows.swapaxes(1, 2)),
        has_one_scale=_share_a_scale(rows, (0, 1)),
    )


def _is_signal(rows: Floats) -> bool:
    """Return whether nearby steps vary together, and more so than distant ones do."""
    n_steps = rows.shape[1]
    if n_steps < MIN_STEPS:
        return False
    scaled = np.nan_to_num(ratio(rows - np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)))

    def correlation(lag: int) -> float:
        return float(np.mean(scaled[:, lag:] * scaled[:, :-lag]))

    if correlation(1) > _SMOOTH_CORRELATION:  # A spectrum's scale may change along its axis.
        return True
    distant = np.mean([correlation(n_steps // 2 + lag) for lag in _LAGS])
    contrast = max(abs(correlation(lag) - distant) for lag in _LAGS)
    is_related = contrast > max(_MIN_CORRELATION, 4 / math.sqrt(scaled.size))
    return bool(is_related) and (rows.ndim == 3 or _share_a_scale(rows, (0,)))


def _share_a_scale(rows: Floats, axes: tuple[int, ...]) -> bool:
    """Return whether one centre and one spread would do for nearly all the columns."""
    overall, spreads = np.nanstd(rows), np.nanstd(rows, axis=axes)
    return bool(np.quantile(spreads, 0.1) * _MAX_SCALE_RATIO >= overall > 0)
