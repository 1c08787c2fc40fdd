"""Cuts the one window after each series' last target, and names the steps that it forecasts."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing
from hparam.data.runs import Integers
from hparam.data.split import concatenated
from hparam.inference.sliding import ID, Cutter
from hparam.ingest.keys import SourceKeys
from hparam.ingest.rows import NewRows
from hparam.ingest.series.arrangement import BLANK, arrange
from hparam.ingest.series.pace import Times, later_dates, later_times
from hparam.ingest.series.sliding import Steps
from hparam.schema.schema import DAY, Rows, n_rows_in

log = logging.getLogger(__name__)

HAS = "has: "
"""Starts the key of the flags that say in which steps an input has a value."""
IS_DATED = "is dated"
"""The key of flags that say whether the times are dates."""
_STEP = "step"
_MICROSECONDS = 1e6


@dataclass(frozen=True, slots=True)
class Ahead:
    cutter: Cutter
    targets: list[str]
    """The input tensors that hold the targets' past."""
    has_zone: bool

    def windows(self, source: NewRows) -> Iterator[Rows]:
        """Yield a window for each series. Its ids are (windows, horizon): one for each step."""
        windows, keys = self.cutter.windows, SourceKeys(source.source)
        files = source.files if windows.keys else [self._latest(x) for x in source.files]
        if not (blocks := list(keys.without_keys(files))):
            return

        steps = Steps.of(blocks, arrange(keys, windows))
        for ends, rows in self.cutter.ending_at(steps, self._ends(steps)):
            places = self.cutter.places_after(steps.found, ends)
            ids = self._ids(steps, ends, places)
            self._require_known(steps, ends, places, ids)
            yield rows | {ID + name: values for name, values in ids.items()}

    def _has_target(self, rows: Rows) -> NDArray[np.bool_]:
        return np.asarray(np.any([rows[HAS + name] for name in self.targets], axis=0))

    def _latest(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        """Yield only the end of a series that is in order, which may be larger than memory."""
        held: Rows = {}
        for rows in blocks:
            held = concatenated([held, rows]) if held else rows
            n_past = np.flatnonzero(self._has_target(held)).max(initial=0) + 1
            start = max(n_past - self.cutter.windows.window, 0)
            held = {name: values[start:] for name, values in held.items()}
        if held:
            yield held

    def _ends(self, steps: Steps) -> Integers:
        """Return each series' last step with a target, if a whole window leads up to it."""
        found, window = steps.found, self.cutter.windows.window
        firsts = found.runs[np.roll(found.is_last, 1), 0]
        places = np.where(self._has_target(steps.rows), np.arange(n_rows_in(steps.rows)), -1)
        ends = np.maximum.reduceat(places, firsts)
        segment_starts = found.runs[found.runs[:, 0].searchsorted(ends, "right") - 1, 0]
        is_whole = (ends >= 0) & (ends - segment_starts + 1 >= window)

        lack = f"the {window:,} steps in a row, up to its last target, that the model reads"
        if not is_whole.any():
            raise HparamError(f"{found.source} has no series with {lack}. Add earlier steps.")
        if not is_whole.all():
            names = listing(self._series(steps, first) for first in firsts[~is_whole])
            log.warning(f"{found.source} gets no forecast for {names}. Each lacks {lack}.")
        return np.asarray(ends[is_whole])

    def _series(self, steps: Steps, place: int) -> str:
        groups, found = self.cutter.windows.groups, steps.found
        if groups:
            return " and ".join(f"{name} {str(steps.rows[ID + name][place])!r}" for name in groups)
        number = found.is_last[: found.runs[:, 2].searchsorted(place, "right")].sum() + 1
        return f"series {number}" if found.n_series > 1 else "the series"

    def _ids(self, steps: Steps, ends: Integers, places: Integers) -> dict[str, NDArray[Any]]:
        """Return the group, the time or else the step's number, and the other ids of later rows."""
        windows, rows = self.cutter.windows, steps.rows
        ids = {x: rows[ID + x][ends, None].repeat(windows.horizon, axis=1) for x in windows.groups}
        if windows.time and windows.pace and windows.pace.is_even:
            ids[windows.time] = self._times(steps, ends, places)
        else:
            name = _STEP if _STEP not in (*ids, *self.targets) else f"{_STEP}s_ahead"
            ids[name] = np.broadcast_to(np.arange(1, windows.horizon + 1), places.shape)
        for key, values in rows.items():
            if key.startswith(ID):
                ids.setdefault(key.removeprefix(ID), np.ma.array(values[places], mask=places < 0))
        return ids

    def _times(self, steps: Steps, ends: Integers, places: Integers) -> NDArray[Any]:
        """Return the times of the source's later rows, or else those that the pace gives.

        They have the source's type, but dates that it has as text get the ISO form.
        """
        windows, times = self.cutter.windows, steps.found.times
        assert windows.pace
        assert times is not None
        dtype, is_blank = steps.rows[f"{ID}{windows.time}"].dtype, places == BLANK
        if not steps.rows[IS_DATED].any():
            paced = later_times(windows.pace, times[ends], windows.horizon)
            numbers = np.where(is_blank, paced, times[places])
            return numbers if dtype.kind == "f" or (times % 1).any() else numbers.astype(np.int64)

        paced = later_dates(windows.pace, times, ends, windows.horizon)
        seconds = np.where(is_blank, paced, times[places])
        dates = np.round(seconds * _MICROSECONDS).astype("datetime64[us]")
        if dtype.kind == "O":
            return self._as_text(dates, times)
        return dates.astype(dtype) if dtype.kind == "M" else dates

    def _as_text(self, dates: NDArray[np.datetime64], times: Times) -> NDArray[np.object_]:
        unit: Any = "us" if (times % 1).any() else "s"
        if not (self.has_zone or (times % DAY).any()):
            unit = "D"
        text = np.datetime_as_string(dates, unit, timezone="UTC" if self.has_zone else "naive")
        return np.char.replace(text, "T", " ").astype(object)

    def _require_known(self, steps: Steps, ends: Integers, places: Integers, ids: Rows) -> None:
        given = self.cutter.given_ahead
        is_absent = np.array([(places == BLANK) | ~steps.rows[HAS + x.name][places] for x in given])
        if not is_absent.any():
            return

        series, step, which = np.argwhere(np.moveaxis(is_absent, 0, -1))[0]
        windows, names = self.cutter.windows, [x.column or x.array for x in given]
        when = f"step {step + 1:,} after its last target"
        if windows.time and not np.ma.is_masked(time := ids[windows.time][series, step]):
            is_timestamp = isinstance(time, np.datetime64)
            when = f"{windows.time} {np.datetime_as_string(time, 'auto') if is_timestamp else time}"
        raise HparamError(
            f"{steps.found.source} has no {names[which]!r} for {self._series(steps, ends[series])} "
            f"at {when}. Give each series {windows.horizon:,} rows after its last target, with "
            f"that empty and with {listing(names)}, or remove the series."
        )
