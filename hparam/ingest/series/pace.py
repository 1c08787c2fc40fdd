"""Reads the times of a series: their order, their calendar, and how many steps lie between two."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hparam.data.runs import Integers
from hparam.schema.schema import Pace

Times = NDArray[np.float64]
Flags = NDArray[np.bool_]

_HOUR = 3_600
_DAY = 24 * _HOUR
_CENTURY = 36_525 * _DAY
_MONTH, _MONTH_SLACK = _CENTURY / 1200, 2 * _DAY
_CYCLES = (7 * _DAY, _DAY, 100)  # The last is for months and weeks that are numbered like 202412.
_MIN_CYCLES = 3
_MAX_PAUSES = 32
_SLACK = 0.25  # As a share of a step. Months differ by less.
_LONGEST_WAIT = 10  # Between two events, as a multiple of the mean.


class Ordered(NamedTuple):
    order: Integers
    """For each step in order, its row in the source."""
    times: Times
    waits: Times
    """The time since the step before. NaN for the first step of a series."""


def in_order(series: Integers, times: Times) -> Ordered:
    """Order steps by their series' number, and then by time.

    Rows that run oldest or newest first keep that order, also where their times jump back because
    summer time ends or a two-digit year wraps around. Any others are sorted.
    """
    places = np.arange(len(times))
    for key in (places, -places, times):
        order = np.lexsort([key, series])
        is_first = np.diff(series[order], prepend=-1) != 0
        own = _with_centuries(times[order], is_first)
        waits = _without_clock_changes(own, _waits(own, is_first))
        if not (waits < 0).any():
            break
    return Ordered(order, own, waits)


def _waits(times: Times, is_first: Flags) -> Times:
    return np.where(is_first, np.nan, np.diff(times, prepend=times[0]))


def _with_centuries(times: Times, is_first: Flags) -> Times:
    """Move each step back by a century for every later jump of its series back by almost one."""
    jumps = -_waits(times, is_first) / _CENTURY
    n_wraps = ((jumps > 0.98) & (jumps < 1) & (np.abs(times) < 2 * _CENTURY)).cumsum()
    if n_wraps[-1] == 0:
        return times

    n_later = n_wraps[np.roll(is_first, -1)][is_first.cumsum() - 1] - n_wraps
    months = times.astype("datetime64[s]").astype("datetime64[M]")
    shifts = months.astype("datetime64[s]") - (months - 1200 * n_later)
    return np.asarray(times - shifts.astype(np.float64))


def _without_clock_changes(times: Times, waits: Times) -> Times:
    """Add an hour to each wait that lacks just that, at night, when clocks are put back."""
    step = usual_step(waits)
    is_night = (times > _CENTURY / 100) & ((times + _HOUR) % _DAY < 5 * _HOUR)
    is_change = is_night & (waits <= 0) & (np.abs(waits + _HOUR - step) < _SLACK * step)
    return np.asarray(waits + _HOUR * is_change)


def usual_step(waits: Times) -> float:
    """Return the median time between two steps, or 0 if none passes."""
    positive = waits[waits > 0]
    return float(np.quantile(positive, 0.5, method="lower")) if len(positive) else 0.0


def find_pace(times: Times, waits: Times, max_filled: int) -> Pace | None:
    """Return the calendar that most steps keep to, if any time passes between them."""
    if not (step := usual_step(waits)):
        return None

    pace = Pace(step=step, max_filled=max_filled)
    for cycle in _CYCLES:
        if cycle % step == 0 and (pauses := _pauses(times, step, round(cycle / step))):
            pace = pace.model_copy(update={"cycle": float(cycle), "pauses": pauses})
            break
    if share_of_single_steps(in_steps(pace, times, waits)[waits > 0]) > 0.5:
        return pace
    return Pace(step=float(waits[waits > 0].mean()), is_even=False)


def _pauses(times: Times, step: float, n_slots: int) -> list[list[float]]:
    """Return the parts of a cycle of `n_slots` steps in which hardly a step ever comes."""
    taken = np.unique(np.floor(times / step + _SLACK))
    slots, counts = np.unique(taken % n_slots, return_counts=True)
    usual = np.median(counts)
    edges = np.concatenate([[-1], slots[counts >= usual / 4], [n_slots]])
    pauses = np.column_stack([edges[:-1] + 1, edges[1:]])[np.diff(edges) > 1] * step
    return list(pauses.tolist()) if usual >= _MIN_CYCLES and len(pauses) <= _MAX_PAUSES else []


def in_steps(pace: Pace, times: Times, waits: Times) -> Times:
    """Return the length in steps of the waits that end at `times`. Pauses do not count."""
    if not pace.cycle:
        return waits / pace.step

    edges = np.ravel(pace.pauses)
    paused = np.append(0, np.diff(pace.pauses).cumsum()).repeat(2)[1:-1]
    n_cycles, phases = np.divmod(np.stack([times - waits, times]) + _SLACK * pace.step, pace.cycle)
    before, after = n_cycles * paused[-1] + np.interp(phases, edges, paused)
    return np.asarray((waits - (after - before)) / pace.step)


def later_times(pace: Pace, times: Times, n_steps: int) -> Times:
    """Return (times, steps): when the next steps after each time come. They skip the pauses."""
    ahead = np.arange(1, n_steps + 1)
    if not pace.cycle:
        return times[:, None] + ahead * pace.step

    is_open = np.ones(round(pace.cycle / pace.step), bool)
    for start, stop in np.round(np.divide(pace.pauses, pace.step)).astype(np.intp):
        is_open[start:stop] = False
    open_slots = np.flatnonzero(is_open)
    slots = np.floor(times / pace.step + _SLACK).astype(np.int64)[:, None]
    n_cycles, slot = np.divmod(slots, len(is_open))
    n_more, places = np.divmod(open_slots.searchsorted(slot, "right") + ahead - 1, len(open_slots))
    later = (n_cycles + n_more) * len(is_open) + open_slots[places]
    return np.asarray(times[:, None] + (later - slots) * pace.step)


def later_dates(pace: Pace, times: Times, which: Integers, n_steps: int) -> Times:
    """Return `later_times` for some of a source's dates, in seconds. Months keep their day.

    A step near a whole number of months counts as months, unless all dates share a weekday.
    """
    n_months = round(pace.step / _MONTH)
    is_near = n_months and abs(pace.step - n_months * _MONTH) <= _MONTH_SLACK
    if not is_near or not np.ptp(times % (7 * _DAY)):
        return later_times(pace, times[which], n_steps)

    def first_of(months: NDArray[np.datetime64]) -> Times:
        return months.astype("datetime64[s]").astype(np.float64)

    months = times.astype("datetime64[s]").astype("datetime64[M]")
    are_last_days = (first_of(months + 1) - times <= _DAY).all()
    own, own_months = times[which, None], months[which, None]
    later = own_months + n_months * np.arange(1, n_steps + 1)
    last_days = first_of(later + 1) - _DAY + own % _DAY
    same_days = first_of(later) + own - first_of(own_months)
    return np.asarray(last_days if are_last_days else np.minimum(same_days, last_days))


def share_of_single_steps(lengths: Times) -> float:
    return float(np.mean(np.abs(lengths - 1) < _SLACK))


def absent_steps(pace: Pace, times: Times, waits: Times) -> Times:
    """Return how many steps are absent before each one. NaN means that no window may span that.

    That is so for a gap that is too long to fill, and for a time that is repeated.
    """
    lengths = in_steps(pace, times, waits)
    if not pace.is_even:
        return np.where(lengths <= _LONGEST_WAIT, 0, np.nan)
    n_absent = np.maximum(np.ceil(lengths - 1.5), 0)
    return np.where((waits > 0) & (n_absent <= pace.max_filled), n_absent, np.nan)
