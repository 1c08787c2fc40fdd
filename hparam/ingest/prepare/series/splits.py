"""Divides the steps of series among the splits: by time, or by whole series."""

import itertools
import logging
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.data.keys import Keys, split_keys
from hparam.data.manifest import DrawnBy, Manifest, SeriesEnd
from hparam.data.runs import Integers
from hparam.data.split import Split
from hparam.ingest.prepare.series.history import History, Run, series_names
from hparam.ingest.prepare.splits.assignment import SPLITS, by_draws, random_draws, split_shares
from hparam.ingest.series.arrangement import Arrangement, warn_of_short_series
from hparam.schema.schema import Rows, Windows
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)

_HASHED_STEPS = 64


def divide_steps(
    main: Arrangement,
    steps: Rows,
    manifest: Manifest,
    given: Collection[str],
    settings: PrepareSettings,
) -> History:
    """Divide the source for training, which also supplies the splits that are not `given`."""
    assert manifest.windows
    windows = manifest.windows.model_copy(update={"pace": main.pace})
    warn_of_short_series(main, main.sizes >= windows.span, windows.span)
    if main.pace and not main.pace.is_even and windows.horizon:
        log.warning(
            f"{main.source}: {windows.time!r} has no regular step, so the model forecasts the next "
            "rows, whenever they come. To forecast a span of time, resample the series."
        )

    # If every segment is too short, the longest are divided, and an empty split is refused.
    has_window = main.sizes >= min(windows.span, main.sizes.max())
    shares = split_shares({*given} - {"training"}, settings)
    drawn_by = _choose_draw(main, windows, settings)
    if drawn_by in ("groups", "files"):
        lots = main.names if windows.groups else _lots_of_files(main, steps)
        homes = _whole_series(lots, has_window, shares, settings.seed)
        borders = main.sizes[:, None] * (homes[:, None] <= np.arange(2))
    else:
        homes, borders = np.zeros_like(main.sizes), _borders_in_time(main, has_window, shares)

    history = History(windows, manifest.row_weights, [steps], {}, {})
    history.drawn_by = drawn_by if shares[1] else None
    first, _, stop = main.runs.T
    edges = itertools.pairwise([first, *(first + borders.T), stop])
    for split, share, (start, end) in zip(SPLITS, shares, edges, strict=True):
        # A series' last segment is kept however short it is, since it may be continued.
        runs = np.column_stack([first, start, end])[(start < end) & (has_window | main.is_last)]
        if share:
            history.runs[split] = [Run(*run) for run in runs.tolist()]
        if main.times is not None and len(runs):
            times = main.times[runs[:, 1:] - [0, 1]]
            history.periods[split] = (float(times.min()), float(times.max()))

    for name, home, row in zip(series_names(main, windows), homes, stop.tolist(), strict=True):
        if name:
            history.ends[name] = SeriesEnd(split=SPLITS[home], stop=row, time=main.time_at(row - 1))
    return history


def _choose_draw(main: Arrangement, windows: Windows, settings: PrepareSettings) -> DrawnBy:
    """Hold out the latest steps of a forecast, and otherwise whole series if there are enough."""
    if settings.holds_out_series and main.n_series == 1:
        raise HparamError(
            f"prepare.split is {settings.split!r}, which holds out whole series, since windows "
            f"overlap. But {main.source} is one series. Leave that setting out."
        )

    has_enough = main.n_series >= len(SPLITS) and not windows.horizon
    if settings.holds_out_series or (settings.split == "auto" and has_enough):
        return "groups" if windows.groups else "files"
    return "time" if windows.time else "order"


def _lots_of_files(main: Arrangement, steps: Rows) -> Keys:
    """Give each segment a hash of some values of its series, which has no name to be drawn by."""
    lots = []
    for first, _, stop in main.runs[main.is_last]:
        rows = np.linspace(first, stop - 1, _HASHED_STEPS, dtype=np.intp)
        lots.append(split_keys(Split(steps, {}, rows), list(steps)).sum())
    return np.asarray(np.array(lots, np.uint64)[main.is_last.cumsum() - main.is_last])


def _whole_series(
    lots: Keys, has_window: NDArray[np.bool_], shares: NDArray[np.float64], seed: int
) -> Integers:
    """Return each segment's index into `SPLITS`. A series with no window stays in training."""
    is_drawn = np.isin(lots, lots[has_window])
    distinct, which = np.unique(lots[is_drawn], return_inverse=True)
    homes = np.zeros(len(lots), np.int64)
    draws = random_draws(distinct, seed)
    homes[is_drawn] = by_draws(draws, np.zeros(len(draws), np.intp), shares)[which]
    return homes


def _borders_in_time(
    main: Arrangement, has_window: NDArray[np.bool_], shares: NDArray[np.float64]
) -> Integers:
    """Return how many steps of each segment come before validation, and before the test."""
    ends = shares.cumsum()[:2]
    if main.times is None:
        return np.asarray(np.round(main.sizes[:, None] * ends), np.int64)

    # One moment divides all the series, so that none shows another's future.
    times = np.sort(main.times[has_window.repeat(main.sizes)])
    lasts = times[np.round(len(times) * ends).astype(np.intp) - 1]
    return np.column_stack([main.count_until(moment) for moment in lasts])
