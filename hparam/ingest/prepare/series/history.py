"""Joins held-out and appended steps to the series that a data set has so far."""

import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hparam.base.errors import HparamError
from hparam.data.keys import split_keys
from hparam.data.manifest import DrawnBy, SeriesEnd
from hparam.data.runs import Integers, Runs
from hparam.data.split import Split
from hparam.ingest.series import pace
from hparam.ingest.series.arrangement import (
    BLANK,
    Arrangement,
    refuse_pace,
    take_steps,
    warn_of_short_series,
)
from hparam.profiling.overlap import KnownSteps, tails
from hparam.schema.schema import Rows, Windows, n_rows_in

log = logging.getLogger(__name__)

_ONLY_SERIES = "only"
"""The name of the series of a source that has one, and no group."""


class Run(NamedTuple):
    """A split's part of a segment, as `SplitEntry.runs` lists it."""

    first: int
    start: int
    stop: int


class _Segment(NamedTuple):
    """A segment of a new source. Its rows count from the source's first."""

    name: str
    n_known: int
    start: int
    """Its first step that the history lacks."""
    stop: int
    is_later: bool
    """Whether its times show that it comes after the series of the same name."""


def series_names(found: Arrangement, windows: Windows) -> list[str]:
    """Return the name by which other sources know each segment's series. Several files have ''."""
    if windows.groups:
        return [f"{name:x}" for name in found.names.tolist()]
    return [_ONLY_SERIES if found.n_series == 1 else ""] * len(found.names)


@dataclass
class History:
    """The stored steps, and the runs into which they are divided. Rows count through all files."""

    windows: Windows
    weights: str | None
    files: list[Rows]
    runs: dict[str, list[Run]]
    ends: dict[str, SeriesEnd]
    is_appending: bool = False
    drawn_by: DrawnBy | None = None
    periods: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The first and the last time of each split of a new data set."""

    @property
    def timed_windows(self) -> Windows:
        """The windows, with the end of each split of a forecast that follows the one before."""
        ends: dict[str, float] = {}
        for split, (first, last) in self.periods.items():
            if first <= max(ends.values(), default=-math.inf):
                break
            ends[split] = last
        is_by_time = self.windows.horizon and (len(ends) > 1 or len(self.periods) == 1)
        return self.windows.model_copy(update={"ends": ends if is_by_time else {}})

    @property
    def n_rows(self) -> int:
        return sum(map(n_rows_in, self.files))

    def take(self, rows: Integers) -> Rows:
        taken = take_steps(self.files[0], np.full(len(rows), BLANK), self.weights)
        for first, file in self._numbered_files():
            is_own = (rows >= first) & (rows < first + n_rows_in(file))
            for name, values in taken.items():
                values[is_own] = file[name][rows[is_own] - first]
        return taken

    def join(
        self, split: str, found: Arrangement, steps: Rows, *, is_adjacent: bool
    ) -> list[tuple[int, int]]:
        """Give runs to the new steps of a source. Its rows, with their context, are the next file.

        Return that context: the earlier steps to copy in, so that windows can lead up to new ones.
        Each is the source's row that it goes before, and its own row of the history or `BLANK`.
        With `is_adjacent`, the source is stored right after the last file, which needs no copy.
        """
        self._check_lengths(found)
        segments = self._new_segments(found, steps)
        if found.times is not None:
            times = found.times.take([(x.start, x.stop - 1) for x in segments])
            self.periods[split] = (float(times.min()), float(times.max()))

        context: list[tuple[int, int]] = []
        unjoined, n_rows = dict(self.ends), self.n_rows
        last_runs = {run.stop: (name, run) for name, runs in self.runs.items() for run in runs}
        for new in segments:
            # New steps for training follow their series, if that is held out.
            home = self.ends[new.name].split if new.name in self.ends else split
            own_split = home if split == "training" else split
            runs = self.runs.setdefault(own_split, [])

            start = n_rows + len(context) + new.start
            first = start - min(new.n_known, self.windows.window)
            end = unjoined.pop(new.name, None)  # Only a series' first new segment continues it.
            if end and (n_blanks := self._blanks_between(end, new, found)) is not None:
                earlier_split, earlier = last_runs[end.stop]
                if is_adjacent and earlier.stop == start and not n_blanks:
                    first = earlier.first
                    if runs[-1:] == [earlier]:  # The two become one run.
                        start = runs.pop().start
                else:
                    rows, n_read = self._lead_in(earlier, is_own=earlier_split == own_split)
                    first, start = start, start + n_read
                    context += [(new.start, row) for row in rows + [BLANK] * n_blanks]

            run = Run(first, start, n_rows + len(context) + new.stop)
            runs += self._outside_held_out(run, new, found) if own_split == "training" else [run]
            new_end = SeriesEnd(split=home, stop=run.stop, time=found.time_at(new.stop - 1))
            self._move_end(new.name, new_end, run)
        return context

    def _move_end(self, name: str, end: SeriesEnd, run: Run) -> None:
        """Note where a series has got to with `run`, for later steps to continue it."""
        known = self.ends.get(name)
        if known is None:
            if self.windows.groups:
                self.ends[name] = end
        elif end.time is not None and known.time is not None:
            self.ends[name] = end if end.time > known.time else known
        elif self.windows.groups or self.is_appending or run.first < run.start:
            self.ends[name] = end
        else:  # The file is a series of its own, so later steps might follow either.
            del self.ends[name]

    def _lead_in(self, earlier: Run, *, is_own: bool) -> tuple[list[int], int]:
        """Return the rows that windows need from the run before, and how many are only read.

        If that run is of the same split, its last steps start windows that had no end so far.
        """
        windows = self.windows
        rows = range(max(earlier.first, earlier.stop - windows.span + 1), earlier.stop)
        n_unused = min((windows.horizon or windows.window) - 1, earlier.stop - earlier.start)
        return list(rows), len(rows) - (n_unused if is_own else 0)

    def _check_lengths(self, found: Arrangement) -> None:
        """Refuse or warn of series that are too short for a window, and continue no other."""
        has_window = found.sizes >= self.windows.span
        has_window |= [name in self.ends for name in series_names(found, self.windows)]
        if self.is_appending and not (has_window.any() or self.windows.groups):
            raise HparamError(
                f"{found.source} has no series with the {self.windows.span:,} steps of one window. "
                "With several files, appended steps do not continue an earlier series. Append more "
                "at once."
            )
        warn_of_short_series(found, has_window, self.windows.span)

    def _new_segments(self, found: Arrangement, steps: Rows) -> list[_Segment]:
        """Skip the known steps: by time in a series that has later ones, and otherwise by value."""
        names = series_names(found, self.windows)
        n_known, is_later = np.zeros_like(found.sizes), np.zeros(len(names), bool)
        if found.times is not None and (self.is_appending or self.windows.horizon):
            ends = [self.ends.get(name) for name in names]
            end_times = np.array([end and end.time for end in ends], np.float64)
            n_known = found.count_until(end_times)
            if self.is_appending and n_known.any():
                raise HparamError(
                    f"{found.source}: {self.windows.time!r} does not start after the data set's "
                    "last step, so held-out steps could be trained on. Append only the later steps."
                )
            has_later = ~np.isnan(end_times) & (n_known < found.sizes)
            is_later = np.isin(found.names, found.names[has_later])
        if not is_later.all():
            n_known = np.where(is_later, n_known, self._count_by_value(found, steps))

        firsts, _, stops = found.runs.T
        columns = (x.tolist() for x in (n_known, firsts + n_known, stops, is_later))
        segments = [_Segment(*each) for each in zip(names, *columns, strict=True)]
        segments = [each for each in segments if each.start < each.stop]
        if not segments:
            raise HparamError(
                f"{found.source} has only steps that the data set has already, so held-out steps "
                "would be trained on. Give later steps, or other series."
            )
        if n_repeated := found.sizes.sum() - sum(x.stop - x.start for x in segments):
            log.info(f"{found.source} repeats {n_repeated:,} earlier steps, which count only once.")
        return segments

    def _count_by_value(self, found: Arrangement, steps: Rows) -> Integers:
        stored: dict[int, tuple[int, int]] = {}
        for first, start, stop in sorted(itertools.chain(*self.runs.values())):
            stored[first] = (stored[first][0] if first in stored else start, stop)
        starts, stops = tails(*np.array(list(stored.values())).T)

        names, keys = [name for name in steps if name != self.weights], []
        for first, file in self._numbered_files():
            bounds = np.clip([starts - first, stops - first], 0, n_rows_in(file))
            if len(rows := Runs.of(*bounds)):
                keys.append(split_keys(Split(file, {}, rows), names))
        known = KnownSteps(np.concatenate(keys), stops - starts, self.windows.window)
        new = split_keys(Split.of(steps), names)
        return known.count_in(new, found.sizes)

    def _blanks_between(self, end: SeriesEnd, new: _Segment, found: Arrangement) -> int | None:
        """Return how many steps are absent after a series' end. None means that it stays ended."""
        windows, n_known = self.windows, new.n_known
        if not (self.is_appending or windows.horizon):  # A labelled window lies in one split.
            return None
        if n_known >= windows.window and not self.is_appending:  # It has its own context.
            return None
        if n_known or found.times is None:
            is_alone = new.stop - new.start >= windows.span and not (windows.groups or n_known)
            return 0 if self.is_appending or not is_alone else None
        if not (new.is_later and windows.pace and end.time is not None):
            return None

        times = found.times[new.start : new.start + 1]
        if windows.pace.is_even and (ratio := (times[0] - end.time) / windows.pace.step) < 0.5:
            refuse_pace(found.source, windows, ratio)
        n_absent = pace.absent_steps(windows.pace, times, times - end.time)[0]
        return None if math.isnan(n_absent) else int(n_absent)

    def _outside_held_out(self, run: Run, new: _Segment, found: Arrangement) -> list[Run]:
        """Cut out of a run for training the period in which the other series are held out."""
        if found.times is None or not (ends := self.windows.ends):
            return [run]
        times = found.times[new.start : new.stop]
        start, stop = (
            run.stop - int((times > moment).sum())
            for moment in (ends["training"], max(ends.values()))
        )
        return [run] if start == stop else [run._replace(stop=start), run._replace(start=stop)]

    def _numbered_files(self) -> Iterator[tuple[int, Rows]]:
        firsts = itertools.accumulate(map(n_rows_in, self.files), initial=0)
        return zip(firsts, self.files, strict=False)
