"""Finds the series among rows that are time steps, and puts each one's steps in order."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, setting
from hparam.data.keys import Keys, mixed, text_key
from hparam.data.runs import Integers, Runs
from hparam.data.split import Split
from hparam.data.windows import overlapping, sliding_views
from hparam.ingest import pace
from hparam.ingest.arrays.part import Part
from hparam.ingest.pace import Ordered, Times
from hparam.ingest.rows import ArrayRequest, NewRows, TableRequest
from hparam.ingest.tables.cells import Cells, composed
from hparam.ingest.tables.table import Chunk, read_times
from hparam.schema.schema import Pace, Rows, Windows, n_rows_in

log = logging.getLogger(__name__)

SERIES, TIME = " series", " time"
"""The extra arrays of a block of steps: the key of each one's series, and its time."""
BLANK = -1
"""Stands for the row of a step that fills a gap. All its values are missing."""

_MAX_SERIES = 100_000
_MAX_REPEATS = 0.1
_MIN_WAITS = 3  # Fewer do not show a series' pace.
_MIN_MEAN_WAIT = 0.8  # In steps. Seven days a week have 5/7, if the calendar has five.
_MIN_EVENT_WAIT = 0.05
_MIN_SINGLE_STEPS = 0.25


def with_keys(request: TableRequest | ArrayRequest, windows: Windows) -> Any:
    """Return a request whose blocks also have `SERIES`, and `TIME` if there are times.

    A series' key is a hash of its name in the group. Without a group, it is its file's number.
    """
    groups, time = windows.groups, windows.time
    n_files, next_row = 0, 0

    def whole_file(rows: Rows, first_row: int) -> Keys:
        """Number the files. A new one starts wherever the rows' numbers start again."""
        nonlocal n_files, next_row
        n_files, next_row = n_files + (first_row < next_row), first_row + n_rows_in(rows)
        return np.full(n_rows_in(rows), n_files, np.uint64)

    def encode_chunk(chunk: Chunk) -> Rows:
        assert isinstance(request, TableRequest)
        rows, first = dict(request.encode(chunk)), next(iter(chunk.values()))
        if not windows.keys:
            _warn_of_blank_rows(first)
        names = [_names_in_cells(chunk[group]) for group in groups]
        rows[SERIES] = _joined(names) if names else whole_file(rows, int(first.rows[0]))
        return rows | ({TIME: read_times(chunk[time])} if time else {})

    def encode_block(block: Rows, part: Part, first_row: int) -> Rows:
        assert isinstance(request, ArrayRequest)
        rows = dict(request.encode({name: block[name] for name in request.shapes}, part, first_row))
        names = [_names_in_array(_key(block, group, part)) for group in groups]
        rows[SERIES] = _joined(names) if names else whole_file(rows, first_row)
        return rows | ({TIME: _key(block, time, part).astype(np.float64)} if time else {})

    if isinstance(request, TableRequest):
        columns = list(dict.fromkeys([*request.columns, *windows.keys]))
        role = request.role + (", or a step's group or time" if windows.keys else "")
        changes: Any = {"encode": encode_chunk, "role": role, "keep_blank_rows": False}
        return replace(request, columns=columns, **changes)
    shapes = dict.fromkeys(windows.keys) | dict(request.shapes)
    return replace(request, shapes=shapes, encode=encode_block, labels=[*request.labels, *groups])


def _names_in_cells(cells: Cells) -> Keys:
    """Hash each cell. Any text is a name, even one such as NA that would mark a missing value."""
    distinct, which = cells.unique()
    names = [composed(text) for text in distinct.text.to_pylist()]
    if "" in names:
        cells.refuse(which == names.index(""), "Each step needs the name of its series.")
    return np.array([text_key(name) for name in names])[which]


def _names_in_array(values: NDArray[Any]) -> Keys:
    distinct, which = np.unique(values, return_inverse=True)
    names = [f"{x:.17g}" if isinstance(x, float) else str(x) for x in distinct.tolist()]
    return np.array([text_key(name) for name in names])[which]


def _joined(names: list[Keys]) -> Keys:
    keys = names[0]
    for each in names[1:]:
        keys = mixed(keys) + each
    return keys


def _warn_of_blank_rows(cells: Cells) -> None:
    if len(before := cells.rows[:-1][np.diff(cells.rows) > 1]):
        log.warning(
            f"{cells.source}: data row {before[0] + 1:,} is blank and is left out, so later steps "
            "move up. If it is a step with no values, write NA in it."
        )


def _key(block: Rows, name: str, part: Part) -> NDArray[Any]:
    values = block[name]
    if values[0].size != 1 or (values.dtype.kind == "f" and not np.isfinite(values).all()):
        raise HparamError(f"{part.place(name)}: {name!r} needs one number for each step, not NaN.")
    return values.ravel()


@dataclass(frozen=True, slots=True)
class Arrangement:
    """A source's steps, by series and then by time. A stretch is a part with no gap in it."""

    source: str
    names: Keys
    """The key of each stretch's series."""
    sizes: Integers
    """The number of steps in each stretch."""
    order: Integers | None = None
    """For each step, its row in the source, or `BLANK`. None if the source is as it should be."""
    times: Times | None = None
    """A blank step has the time of the next real one."""
    pace: Pace | None = None

    @property
    def runs(self) -> Integers:
        """Each whole stretch, as `SplitEntry.runs` lists it."""
        stops = self.sizes.cumsum()
        return np.column_stack([stops - self.sizes, stops - self.sizes, stops])

    @property
    def is_last(self) -> NDArray[np.bool_]:
        """Flags the stretches that end their series."""
        return np.append(self.names[1:] != self.names[:-1], True)

    @property
    def n_series(self) -> int:
        return int(self.is_last.sum())

    def count_until(self, moments: float | Times) -> Integers:
        """Return how many steps each stretch has up to a moment, or up to its own moment."""
        assert self.times is not None
        is_early = self.times <= np.broadcast_to(moments, self.sizes.shape).repeat(self.sizes)
        return np.add.reduceat(is_early, self.runs[:, 0], dtype=np.int64)


class Arranger:
    """Takes the keys out of blocks as they pass. Its memory is flat unless there are keys."""

    def __init__(self, source: str, windows: Windows) -> None:
        self._source, self._windows = source, windows
        self._sizes: Counter[int] = Counter()
        self._series: list[Keys] = []
        self._times: list[Times] = []

    @property
    def is_empty(self) -> bool:
        return not self._sizes

    def without_keys(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        for rows in blocks:
            names, firsts, sizes = np.unique(rows[SERIES], return_index=True, return_counts=True)
            order = firsts.argsort()
            self._sizes.update(dict(zip(names[order].tolist(), sizes[order], strict=True)))
            if len(self._sizes) > _MAX_SERIES:
                raise HparamError(
                    f"{self._source} has over {_MAX_SERIES:,} series, which is the limit. Check "
                    "prepare.group, or store each series as one row of an array."
                )
            self._series += [rows[SERIES]] if self._windows.keys else []
            self._times += [rows[TIME]] if self._windows.time else []
            yield {name: values for name, values in rows.items() if name not in (SERIES, TIME)}

    def result(self, most_filled: int | None = None) -> Arrangement:
        """Arrange the steps at the pace of the windows, or with `most_filled` at their own."""
        source, windows = self._source, self._windows
        names, sizes = np.array(list(self._sizes), np.uint64), np.array(list(self._sizes.values()))
        if not windows.keys:
            return Arrangement(source, names, sizes)

        series = names.argsort()[np.sort(names).searchsorted(np.concatenate(self._series))]
        if not windows.time:
            return Arrangement(source, names, sizes, _if_needed(series.argsort(kind="stable")))

        times = np.concatenate(self._times)
        if not windows.groups and _are_one_series(series, times):
            series[:] = 0
        steps = pace.in_order(series, times)
        own_pace = windows.pace
        if most_filled is not None:
            own_pace = pace.find_pace(steps.times, steps.waits, most_filled)
        if own_pace or most_filled is not None:
            _require_pace(source, windows, own_pace, steps)
        return _between_gaps(source, names[series[steps.order]], steps, own_pace)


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
    """Fill the short gaps with blank steps, and start a new stretch after any other."""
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
    if n_short := found.n_series - len(np.unique(found.names[has_window])):
        log.warning(
            f"{found.source} has {n_short:,} series with fewer than the {span:,} steps in a row "
            "of one window. They are left out."
        )


class Steps(NamedTuple):
    """Some steps in their order."""

    rows: Rows
    found: Arrangement
    n_earlier: int = 0
    """The steps that come before these, if they are a part of one long stretch."""


def arranged(
    steps: NewRows, windows: Windows, span: int, weights: str | None = None
) -> Iterator[Steps]:
    """Regroup keyed blocks, so that any `span` steps in a row of a stretch lie in exactly one.

    Steps that have a group or a time are sorted, in memory.
    """
    arranger = Arranger(steps.source, windows)
    if not windows.keys:
        for _, blocks in itertools.groupby(steps.blocks, lambda rows: rows[SERIES][0]):
            n_earlier = 0
            for rows in overlapping(arranger.without_keys(blocks), span):
                one = Arrangement(steps.source, np.zeros(1, np.uint64), np.array([n_rows_in(rows)]))
                yield Steps(rows, one, n_earlier)
                n_earlier += n_rows_in(rows) - span + 1
    held = list(arranger.without_keys(steps.blocks))
    if arranger.is_empty:
        return

    found = arranger.result()
    if found.sizes.max() < span:
        without = ", and with no gap or repeated time," if len(found.sizes) > found.n_series else ""
        raise HparamError(
            f"{steps.source} has no series with the {span:,} steps in a row{without} that one "
            "window takes. Add earlier steps."
        )
    warn_of_short_series(found, found.sizes >= span, span)
    if held:
        rows = {name: np.concatenate([x[name] for x in held]) for name in held[0]}
        yield Steps(rows if found.order is None else take_steps(rows, found.order, weights), found)


def slide(steps: NewRows, windows: Windows) -> Iterator[Rows]:
    """Yield blocks of the window that ends at each step of a keyed source."""
    for rows, found, _ in arranged(steps, windows, windows.window):
        if windows.horizon:
            _require_latest_windows(found, windows)
        first, _, stop = found.runs.T
        starts = np.asarray(Runs.of(first, stop - windows.window + 1))
        if found.order is not None:
            starts = starts[found.order[starts + windows.window - 1] != BLANK]
        yield from Split(sliding_views(rows, windows.window), {}, starts).blocks()


def _require_latest_windows(found: Arrangement, windows: Windows) -> None:
    """Refuse or warn if a series' last forecast would be an old one, from before a gap."""
    is_whole = found.sizes >= windows.window
    is_stale = found.is_last & ~is_whole & np.isin(found.names, found.names[is_whole])
    fault = (
        f"{found.source}: {windows.time!r} has a gap or a repeated time in the last "
        f"{windows.window:,} steps of {is_stale.sum():,} series, so no forecast starts at the last "
        "step. Give each step one row, with missing values if need be."
    )
    if not (found.is_last & is_whole).any():
        raise HparamError(fault)
    if is_stale.any():
        log.warning(fault)
