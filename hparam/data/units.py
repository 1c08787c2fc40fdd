"""Numbers the units of rows that have none stored: those of windows, and those of later files."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data.keys import Keys, mixed, row_keys
from hparam.data.runs import Integers
from hparam.data.split import Index
from hparam.schema.schema import Rows, Schema, Unit, Windows, date_seconds, n_rows_in

_USUAL_STRETCHES, _MIN_STRETCHES = 20, 6
_OVERLAPS_PER_STRETCH = 4
_MANY_SERIES = 20


def units_of(schema: Schema, rows: Rows, first_row: int) -> Keys:
    """Return the units of a block of rows that names no groups. `first_row` is its position."""
    unit = schema.unit or Unit(kind="row")
    if unit.kind == "time" and (times := times_of(schema, rows, unit.columns[0])) is not None:
        return stretches(times, unit.duration)
    if unit.kind in ("time", "block"):
        return mixed(np.arange(first_row, first_row + n_rows_in(rows)) // unit.n_rows)
    return row_keys(rows, schema.served_arrays)


def times_of(schema: Schema, rows: Rows, column: str) -> NDArray[np.float64] | None:
    """Return a column's numbers or its dates as seconds, if it is an input. A missing one is 0."""
    for name in schema.inputs:
        array = schema.arrays[name]
        if column in array.source_columns and not array.categories:
            values = rows[name][:, array.source_columns[column] :][:, :2].astype(np.float64)
            is_date = array.readings.get(column) == "date"
            return np.asarray(np.nan_to_num(date_seconds(*values.T) if is_date else values[:, 0]))
    return None


def stretches(times: NDArray[Any], duration: float) -> Keys:
    return mixed((times // duration).astype(np.int64))


def stretch_steps(n_steps: int, windows: Windows) -> int:
    """Return how many of a series' `n_steps` make a stretch, whose errors hardly reach the next.

    Forecasts share errors while their horizons overlap, and labelled windows while they overlap.
    """
    overlap = windows.horizon or windows.window
    steps = max(_OVERLAPS_PER_STRETCH * overlap, n_steps // _USUAL_STRETCHES)
    return max(min(steps, n_steps // _MIN_STRETCHES), overlap)


def window_units(runs: Integers, windows: Windows, *, are_whole: bool) -> Callable[[Index], Keys]:
    """Return what gives each window's unit from its first step, for a split with these runs.

    Series of one period share its shocks, so a unit is a stretch of all of them. It is one series'
    own if the period is short, and a whole series if many are held out whole.
    """
    _, starts, stops = runs[np.argsort(runs[:, 1])].T
    n_steps = int((stops - starts).max()) - (windows.horizon or windows.window) + 1
    length = stretch_steps(n_steps, windows)
    if are_whole and len(runs) >= _MIN_STRETCHES:
        length = n_steps + windows.span
    is_shared = not are_whole and (n_steps >= _MIN_STRETCHES * length or len(runs) < _MANY_SERIES)

    def units(first_steps: Index) -> Keys:
        # A forecast may start before its run, but its first target lies within.
        steps = np.r_[first_steps] + (windows.window if windows.horizon else 0)
        series = np.searchsorted(starts, steps, side="right") - 1
        stretch = (steps - starts[series]) // length
        return mixed(stretch) if is_shared else mixed(mixed(series) + stretch.astype(np.uint64))

    return units
