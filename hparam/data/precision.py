"""Finds the arrays whose variation float32 would round away, as in 9,192,631,770 ± 50."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data.quantiles import column_quantiles
from hparam.data.split import Split
from hparam.schema.kinds import Floats
from hparam.schema.schema import Schema

_SAMPLE_ROWS = (16, 1024)
_SAMPLE_VALUES = 2**17
_FLOAT32 = np.finfo(np.float32)
_SHARE_OF_SPREAD = 1e-3
_SHARE_OF_CHANGE = 0.03
"""How coarse float32 may be, beside a column's spread and beside a series' change in one step."""
_ROUNDING_NOISE = 1e-14  # Of float64 arithmetic, as between 0.3 and 0.1 + 0.2.


def with_precision(schema: Schema, training: Split, *, is_series: bool) -> Schema:
    """Mark the inputs and the quantities to predict that need float64, judging by a few rows."""
    arrays = dict(schema.arrays)
    for name in _plain_numbers(schema):
        array = arrays[name]
        if np.can_cast(array.dtype, np.float32):
            continue

        n_rows = min(int(np.clip(_SAMPLE_VALUES // array.size, *_SAMPLE_ROWS)), training.n_rows)
        last = n_rows - 1 if is_series else training.n_rows - 1
        picks = np.linspace(0, last, n_rows, dtype=np.intp)
        if needs_float64(training.take(picks)[name], is_series=is_series):
            arrays[name] = array.model_copy(update={"is_precise": True})
    return schema.model_copy(update={"arrays": arrays})


def _plain_numbers(schema: Schema) -> set[str]:
    """Name the arrays that may be centred. A transform must see its values as they are."""
    heads = schema.heads.values()
    names = {name for name in schema.inputs if schema.arrays[name].is_dense}
    names |= {head.array for head in heads}
    names -= {head.array for head in heads if head.transform or not head.rules.has_units}
    return {name for name in names if "date" not in schema.arrays[name].readings.values()}


def needs_float64(values: NDArray[Any], *, is_series: bool = False) -> bool:
    """Return whether float32 is too coarse for any column of (rows, ...). NaN is ignored."""
    if len(values) < 2:
        return False

    columns = values.reshape(len(values), -1).astype(np.float64)
    with np.errstate(all="ignore"):  # The values have not been checked yet.
        lower, upper = _quartiles(columns)
        size, spread = np.maximum(np.abs(lower), np.abs(upper)), upper - lower
        allowed = _SHARE_OF_SPREAD * spread
        if is_series:
            _, change = _quartiles(np.abs(np.diff(columns, axis=0)))
            allowed = np.minimum(allowed, _SHARE_OF_CHANGE * change)

        is_coarse = np.maximum(size * _FLOAT32.eps, _FLOAT32.tiny) > allowed
        is_rounded = (np.abs(columns.astype(np.float32) - columns) > 0).any(axis=0)
        return bool((is_coarse & is_rounded & (spread > _ROUNDING_NOISE * size)).any())


def _quartiles(columns: Floats) -> Floats:
    """Return the lower and the upper quartile of each column's distinct values, or NaN."""
    ordered = np.sort(columns, axis=0)
    ordered[1:][ordered[1:] == ordered[:-1]] = np.nan
    return column_quantiles(ordered, [0.25, 0.75])
