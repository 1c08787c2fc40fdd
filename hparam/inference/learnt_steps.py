"""Cuts a file of steps into the windows that a model is scored on, without those that it learnt."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hparam.base.errors import HparamError
from hparam.data.keys import row_keys, split_keys
from hparam.data.runs import Integers, Runs
from hparam.data.split import Split
from hparam.data.units import window_units
from hparam.data.windows import window_starts, window_views
from hparam.exporting.card import Card
from hparam.inference.learnt import as_trained_on, learnt_splits
from hparam.ingest.rows import NewRows
from hparam.ingest.series.sliding import Steps, arranged
from hparam.profiling.overlap import KnownSteps, tails
from hparam.runs.data_changes import has_split_of
from hparam.schema.schema import ROW, SERIES_NAME, Rows, Schema, n_rows_in

log = logging.getLogger(__name__)

_PLACE_BITS = 40


def unlearnt_windows(steps: NewRows, card: Card, own_data: Path | None) -> Iterator[Rows]:
    """Yield the windows of a keyed source, with targets that come after every learnt step.

    Learnt steps are told by their times, and by their values if `own_data` has them.
    """
    schema, windows = card.data_schema, card.data_schema.windows
    assert windows
    end = max((x for name, x in windows.ends.items() if name in learnt_splits(card)), default=None)
    count_by_value = _counter_of_steps(card, own_data) if own_data else None

    n_windows = n_scored = 0
    for number, each in enumerate(arranged(steps, windows, windows.span, schema.row_weights)):
        runs = each.found.runs
        n_windows += len(window_starts(runs, windows, 1))
        n_by_value = count_by_value(each) if count_by_value else 0
        n_by_time = 0 if end is None else each.found.count_until(end)
        runs[:, 1] += np.maximum(n_by_value, n_by_time)

        if n_left := len(window_starts(runs, windows, 1)):
            n_scored += n_left
            yield from _cut(each, runs, schema, number).blocks()

    if n_windows and not n_scored:
        raise HparamError(
            f"{steps.source} has no window after the steps that the model has learnt, so its "
            "scores would be too good. Give later steps, with the earlier ones that lead to them."
        )
    if n_scored < n_windows:
        log.info(f"Only the steps of {steps.source} that come after training's end are scored.")


def _cut(steps: Steps, runs: Integers, schema: Schema, number: int) -> Split:
    """Return the windows of some runs, at the stride. Each `number` has units of its own."""
    windows = schema.windows
    assert windows
    starts = np.asarray(window_starts(runs, windows, 1))
    firsts = runs[runs[:, 0].searchsorted(starts, "right") - 1, 0]
    starts = starts[(starts - firsts + steps.n_earlier) % windows.stride == 0]

    if windows.horizon:
        runs[:, 1] = np.maximum(runs[:, 1], runs[:, 0] + windows.window)
    units = window_units(runs[runs[:, 1] < runs[:, 2]], windows, are_whole=not windows.horizon)
    views = dict(window_views(steps.rows, schema))
    views[ROW] = (number << _PLACE_BITS) + np.arange(n_rows_in(views))
    if SERIES_NAME in steps.rows:  # A window may start with a blank step, which has no name.
        names = np.maximum.reduceat(steps.rows[SERIES_NAME], runs[:, 0])
        views[SERIES_NAME] = names.repeat(steps.found.sizes)[: n_rows_in(views)]
    return Split(views, {}, starts, units=lambda rows: units(rows) + np.uint64(number))


def _counter_of_steps(card: Card, own_data: Path) -> Callable[[Steps], Integers] | None:
    """Return a function that counts each segment's steps, up to the last that the model learnt.

    Return None if the model's data set is gone or has been replaced.
    """
    try:
        dataset = as_trained_on(card, own_data)
    except HparamError:
        return None
    if not has_split_of(dataset, "training", card.fingerprint):
        return None

    windows, row_weights = dataset.schema.windows, dataset.schema.row_weights
    assert windows
    assert dataset.steps
    names = [name for name in dataset.steps.schema.used_arrays if name != row_weights]

    keys, sizes = [], []
    for split in dataset.splits.keys() & learnt_splits(card):
        file_rows = dataset.splits[split].file_rows
        assert isinstance(file_rows, Runs)
        starts, stops = tails(*file_rows.covered(windows.span))
        stored = dataset.steps.splits[split].arrays
        keys.append(split_keys(Split(stored, {}, Runs.of(starts, stops)), names))
        sizes.append(stops - starts)
    known = KnownSteps(np.concatenate(keys), np.concatenate(sizes), windows.window)

    def count(steps: Steps) -> Integers:
        rows = {name: steps.rows[name].astype(stored[name].dtype.name) for name in names}
        return known.count_in(row_keys(rows, names), steps.found.sizes)

    return count
