"""Presents the steps of a series as overlapping windows, which are views and never copies."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hparam.data.runs import Integers, Runs
from hparam.schema.schema import Rows, Schema, Windows, n_rows_in
from hparam.schema.windows import stored_name


def window_starts(runs: Integers, windows: Windows, stride: int) -> Runs:
    """Return the first step of each window, for runs of (series' first step, start, stop).

    A window's targets lie between `start` and `stop`. A forecast may read earlier steps of its
    series, as it will in use. A window that is labelled may not: it would share them with another
    split, and neighbouring windows mostly have the same label.
    """
    first, start, stop = runs.T
    earliest = np.maximum(first, start - windows.window) if windows.horizon else start
    return Runs.of(earliest, stop - windows.span + 1, stride)


def window_views(steps: Rows, schema: Schema) -> Rows:
    """Return each array of `schema`, in which row i is the window that starts at step i."""
    assert schema.windows
    window, horizon = schema.windows.window, schema.windows.horizon
    n_windows = n_rows_in(steps) - schema.windows.span + 1

    views = {}
    for name, array in schema.arrays.items():
        stored = stored_name(schema, name)
        if name in schema.inputs:
            view = sliding(steps[name], schema.windows.steps_of(name))
        elif stored != name:
            view = sliding(steps[stored][window:], horizon)
        else:
            view = steps[name][window - 1 :]
        has_column_axis = len(array.shape) == view.ndim
        views[name] = view[:n_windows, ..., None] if has_column_axis else view[:n_windows]
    return views


def sliding(steps: np.ndarray, length: int) -> np.ndarray:
    """Return a view of every window of `length` steps: (windows, length, ...)."""
    return np.moveaxis(sliding_window_view(steps, length, axis=0), -1, 1)
