"""Finds the series among rows that are time steps, and puts each one's steps in order."""

import logging
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hparam.base.errors import HparamError, setting
from hparam.data.keys import Keys
from hparam.data.runs import Integers
from hparam.ingest.keys import SERIES, TIME, SourceKeys
from hparam.ingest.series import pace
from hparam.ingest.series.pace import Ordered, Times
from hparam.schema.schema import Pace, Rows, Windows

log = logging.getLogger(__name__)

BLANK = -1
"""Stands for the row of a step that fills a gap. All its values are missing."""

_MAX_SERIES = 100_000
_MAX_REPEATS = 0.1
_MIN_WAITS = 3  # Fewer do not show a series' pace.
_MIN_MEAN_WAIT = 0.8  # In steps. Seven days a week have 5/7, if the calendar has five.
_MIN_EVENT_WAIT = 0.05
_MIN_SINGLE_STEPS = 0.25


@dataclass(frozen=True, slots=True)
class Arrangement:
    """A source's steps, by series and then by time. A segment is a part with no gap in it."""

    source: str
    names: Keys
    """The key of each segment's series."""
    sizes: Integers
    """The number of steps in each segment."""
    order: Integers | None = None
    """For each step, its row in the source, or `BLANK`. None if the source is as it should be."""
    times: Times | None = None
    """A blank step has the time of the next real one."""
    pace: Pace | None = None

    @property
    def runs(self) -> Integers:
        """Each whole segment, as `SplitEntry.runs` lists it."""
        stops = self.sizes.cumsum()
        return np.column_stack([stops - self.sizes, stops - self.sizes, stops])

    @property
    def is_last(self) -> NDArray[np.bool_]:
        """Flags the segments that end their series."""
        return np.append(self.names[1:] != self.names[:-1], True)

    @property
    def n_series(self) -> int:
        return int(self.is_last.sum())

    def time_at(self, step: int) -> float | None:
        return None if self.times is None else float(self.times[step])

    def count_until(self, moments: float | Times) -> Integers:
        """Return how many steps each segment has up to a moment, or up to its own moment."""
        assert self.times is not None
        is_early = self.times <= np.broadcast_to(moments, self.sizes.shape).repeat(self.sizes)
        return np.add.reduceat(is_early, self.runs[:, 0], dtype=np.int64)


def arrange(keys: SourceKeys, windows: Windows, max_filled: int | None = None) -> Arrangement:
    """Order a source's steps by their keys. Without a group, each file is a series.

    The steps must keep the pace of `windows`. With `max_filled`, the longest gap to fill, their own
    pace is found instead.
    """
    source, groups, times = keys.source, keys.get(SERIES), keys.get(TIME)
    if groups is None:
        sizes = np.array([size for size in keys.rows_per_file if size], np.int64)
        names = np.arange(len(sizes), dtype=np.uint64)
    else:
        series, names = pd.factorize(groups)  # In the order in which they first occur.
        sizes = np.bincount(series)
    if len(names) > _MAX_SERIES:
        raise HparamError(
            f"{source} has over {_MAX_SERIES:,} series, which is the limit. Check prepare.group, "
            "or store each series as one row of an array."
        )
    if not windows.keys:
        return Arrangement(source, names, sizes)

    if groups is None:
        series = np.arange(len(sizes)).repeat(sizes)
    if times is None:
        return Arrangement(source, names, sizes, _if_needed(series.argsort(kind="stable")))

    times = times.astype(np.float64, copy=False)
    if groups is None and _are_one_series(series, times):
        series[:] = 0
    steps, usual = pace.in_order(series, times), windows.pace
    if max_filled is not None:
        usual = pace.find_pace(steps.times, steps.waits, max_filled)
    if usual or max_filled is not None:
        _require_pace(source, windows, usual, steps)
    return _between_gaps(source, names[series[steps.order]], steps, usual)


def _if_needed(order: Integers) -> Integers | None:
    return None if np.array_equal(order, np.arange(len(order))) else order


def _are_one_series(files: Integers, times: Times) -> bool:
    """Return whether some files follow each other in time, or fill each other's gaps."""
    starts = np.flatnonzero(np.diff(files, prepend=-1))
    firsts, lasts = (np.sort(x.reduceat(times, starts)) for x in (np.minimum, np.maximum))
    if (firsts[1:] >= lasts[:-1]).all():
        return True
    joined = pace.in_order(np.zeros_like(files), times)
    found = pace.find_pace(joined.times, joined.waits, 0)
    return bool(found and found.is_even and _share_of_repeats(joined) <= _MAX_REPEATS)


def _share_of_repeats(steps: Ordered) -> float:
    return np.count_nonzero(steps.waits == 0) / len(steps.waits)


def _require_pace(source: str, windows: Windows, usual: Pace | None, steps: Ordered) -> None:
    """Refuse steps that often share a time, or that come at another pace than the usual one."""
    if (usual is None or usual.is_even) and _share_of_repeats(steps) > _MAX_REPEATS:
        group = [*windows.groups, "ID"] if windows.groups else "ID"
        raise HparamError(
            f"{source}: {windows.time!r} repeats the time of the step before in "
            f"{np.count_nonzero(steps.waits == 0):,} steps. If there are several series, name "
            f"what tells them apart, as in {setting('prepare.group', group)}. If not, remove the "
            "copies, or keep the order of the rows: name it in prepare.drop, not in prepare.time."
        )

    is_wait = steps.waits > 0
    if usual is None or not is_wait.any():
        return
    lengths = pace.in_steps(usual, steps.times, steps.waits)[is_wait]
    if not usual.is_even:
        if lengths.mean() < _MIN_EVENT_WAIT:
            refuse_pace(source, windows, lengths.mean())
        return

    series = np.isnan(steps.waits).cumsum()[is_wait]
    n_waits, totals = np.bincount(series), np.bincount(series, np.minimum(lengths, 2))
    is_judged = n_waits >= min(_MIN_WAITS, n_waits.max())
    if len(hasty := np.flatnonzero(is_judged & (totals < _MIN_MEAN_WAIT * n_waits))):
        refuse_pace(source, windows, totals[hasty[0]] / n_waits[hasty[0]])
    if len(lengths) >= _MIN_WAITS and pace.share_of_single_steps(lengths) < _MIN_SINGLE_STEPS:
        refuse_pace(source, windows, float(np.median(lengths)))


def refuse_pace(source: str, windows: Windows, ratio: float) -> NoReturn:
    raise HparamError(
        f"{source}: by {windows.time!r}, a series has steps that are {ratio:.3g} times as long as "
        "the usual step in training. Resample it to that step."
    )


def _between_gaps(source: str, names: Keys, steps: Ordered, usual: Pace | None) -> Arrangement:
    """Fill the short gaps with blank steps, and start a new segment after any other."""
    n_absent = pace.absent_steps(usual, steps.times, steps.waits) if usual else 0 * steps.waits
    firsts = np.flatnonzero(np.isnan(n_absent))
    lengths = 1 + np.nan_to_num(n_absent).astype(np.int64)
    order = np.full(lengths.sum(), BLANK)
    order[lengths.cumsum() - 1] = steps.order
    sizes, times = np.add.reduceat(lengths, firsts), steps.times.repeat(lengths)
    return Arrangement(source, names[firsts], sizes, _if_needed(order), times, usual)


def take_steps(steps: Rows, order: Integers, weights: str | None = None) -> Rows:
    """Copy the given rows. A `BLANK` one has missing values, and 0 in the array of `weights`."""
    taken = {name: values[order] for name, values in steps.items()}
    for name, values in taken.items():
        missing = {"f": np.nan, "O": ""}.get(values.dtype.kind)
        values[order == BLANK] = 0 if missing is None or name == weights else missing
    return taken


def warn_of_short_series(found: Arrangement, has_window: NDArray[np.bool_], span: int) -> None:
    """Warn of the series in which no segment has a window, unless that is all of them."""
    n_short = found.n_series - len(np.unique(found.names[has_window]))
    if 0 < n_short < found.n_series:
        log.warning(
            f"{found.source} has {n_short:,} series with fewer than the {span:,} steps in a row "
            "of one window. They are left out."
        )
