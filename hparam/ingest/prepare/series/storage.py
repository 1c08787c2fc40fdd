"""Stores the steps of series once, in a new data set or after those of an old one."""

import itertools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from hparam.base.errors import HparamError, listing, setting
from hparam.data.manifest import STEPS, Manifest, SplitEntry
from hparam.data.memmaps import open_array
from hparam.data.runs import Integers
from hparam.data.windows import window_starts
from hparam.ingest.arrays.part import Part
from hparam.ingest.keys import SourceKeys, with_keys
from hparam.ingest.prepare.series.history import History, Run
from hparam.ingest.prepare.series.splits import divide_steps
from hparam.ingest.prepare.splits.assignment import SPLITS
from hparam.ingest.prepare.writer import DatasetWriter
from hparam.ingest.rows import NewRows, array_request
from hparam.ingest.series.arrangement import BLANK, Arrangement, arrange, take_steps
from hparam.ingest.tables.table import Table
from hparam.schema.schema import Rows, Windows
from hparam.schema.windows import require_affordable
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)

_MAX_HELD_OUT_WINDOWS = 2**15
_SEASONS = 2 * 3 * 5 * 7  # A stride with none of these factors meets every hour and weekday.
_FILLED_SHARE = 0.25  # Of a window.
_ADDED_ROWS = 2**14  # At a time.


def with_time(
    settings: PrepareSettings, first: Table | Part, targets: Sequence[str]
) -> PrepareSettings:
    """Check any windows. Unless their time is set, it is the one column or array of dates."""
    if both := [name for name in targets if name in settings.known]:
        raise HparamError(
            f"{both[0]!r} is a target and in prepare.known, so the model would read the values "
            "that it must forecast. Remove it from prepare.known."
        )
    if settings.windows:
        require_affordable(settings.windows, first.source)
    if settings.time or not settings.window:
        return settings

    unused = ("", *settings.drop, *settings.groups)
    if isinstance(first, Part):
        found = [name for name in first.names if name not in unused and first.holds_dates(name)]
    else:
        columns = zip(first.columns, first.formats, strict=True)
        found = [name for name, each in columns if each.holds_dates]
    kinds = dict.fromkeys(found, "date") | settings.kinds
    dates = [name for name, kind in kinds.items() if kind == "date" and name not in unused]
    if len(dates) > 1:
        raise HparamError(
            f"{first.source} has dates in {listing(dates)}. Name the one that orders the steps, "
            f"as in {setting('prepare.time', dates[0])}."
        )
    return settings.model_copy(update={"time": next(iter(dates), None)})


def write(
    writer: DatasetWriter,
    manifest: Manifest,
    sources: Mapping[str, NewRows],
    settings: PrepareSettings,
) -> Manifest:
    """Describe each split's windows. The steps are copied in order, unless they can stay."""
    if manifest.splits and (in_place := _in_place(writer.folder, manifest, sources, settings)):
        return in_place

    windows, draft = manifest.windows, _Draft(writer, manifest)
    assert windows
    is_table = any(array.columns for array in manifest.arrays.values())
    max_filled = math.ceil(_FILLED_SHARE * windows.window) if is_table else 0
    main = draft.add(sources["training"], windows, max_filled)

    history = divide_steps(main, draft.last_steps(), manifest, sources, settings)
    for split in _held_out(sources):
        draft.join(history, split, sources[split])

    files = SplitEntry(folder=STEPS, rows=history.n_rows)
    splits = {name: _entry(name, sources, files, history) for name in history.runs}
    described = {"windows": history.timed_windows, "drawn_by": history.drawn_by, "splits": splits}
    written = manifest.model_copy(update=described | {"series": history.ends})
    return _without_calendar(written, settings) if main.pace and not main.pace.is_even else written


def _without_calendar(manifest: Manifest, settings: PrepareSettings) -> Manifest:
    """Drop the calendar of events, whose next times nobody knows, unless a setting names it."""
    assert manifest.windows
    time = manifest.windows.time
    arrays = [name for name in manifest.windows.known if time in manifest.arrays[name].readings]
    unknown = [] if time in settings.known else arrays
    unread = [] if time in settings.read_by_name else arrays
    known = [name for name in manifest.windows.known if name not in unknown]
    inputs = [name for name in manifest.inputs if name not in unread]
    windows = manifest.windows.model_copy(update={"known": known})
    return manifest.model_copy(update={"windows": windows, "inputs": inputs})


def _in_place(
    folder: Path, manifest: Manifest, sources: Mapping[str, NewRows], settings: PrepareSettings
) -> Manifest | None:
    """Describe the windows of the files that the splits name. None if they must be copied."""
    files = manifest.splits

    def arranged(split: str, windows: Windows, max_filled: int | None) -> tuple[Arrangement, Rows]:
        # The sources' own blocks stay unread, since a copy would need them.
        rows = with_keys(array_request(manifest), windows).read(sources[split].parts)
        steps = {name: open_array(folder / file) for name, file in files[split].files.items()}
        return arrange(SourceKeys.of(rows), windows, max_filled), steps

    assert manifest.windows
    main, steps = arranged("training", manifest.windows, max_filled=0)
    if main.order is not None:
        log.info("The arrays are copied, because their steps must be sorted.")
        return None

    history = divide_steps(main, steps, manifest, sources, settings)
    first_rows = dict.fromkeys(history.runs, 0)
    for split in _held_out(sources):
        found, steps = arranged(split, history.windows, max_filled=None)
        if found.order is not None or history.join(split, found, steps, is_adjacent=False):
            log.info(f"The arrays are copied, because {found.source} must be joined to the others.")
            return None
        first_rows[split] = history.n_rows
        history.files.append(steps)

    splits = {
        name: _entry(name, sources, files.get(name, files["training"]), history, first_row)
        for name, first_row in first_rows.items()
    }
    described = {"windows": history.timed_windows, "drawn_by": history.drawn_by, "splits": splits}
    return manifest.model_copy(update=described)


def append(
    writer: DatasetWriter, before: Manifest, sources: Mapping[str, NewRows], out: Path
) -> Manifest:
    """Write new steps as the draft's training split. Return the manifest of `out` with them."""
    history, draft = _stored_history(before, out), _Draft(writer, before)
    for split in ("training", *_held_out(sources)):
        draft.join(history, split, sources[split])

    files = SplitEntry(folder=STEPS, rows=history.n_rows)
    splits = {}
    for split, runs in history.runs.items():
        entry = before.splits.get(split) or _entry(split, sources, files, history)
        splits[split] = entry.model_copy(update={"rows": files.rows, "runs": [*map(list, runs)]})

    written = {"training": SplitEntry(folder=STEPS, rows=writer.n_rows[STEPS])}
    arrays = writer.describe(before.model_copy(update={"splits": written})).arrays
    return before.model_copy(update={"arrays": arrays, "splits": splits, "series": history.ends})


def _held_out(sources: Mapping[str, NewRows]) -> list[str]:
    return [split for split in SPLITS[1:] if split in sources]


def _stored_history(manifest: Manifest, out: Path) -> History:
    assert manifest.windows
    if not manifest.series and manifest.drawn_by == "groups":
        raise HparamError(
            f"{out} does not record which series it holds out, so new steps of those could be "
            "trained on. Prepare all the steps again."
        )
    files = [_mapped(manifest, out, manifest.splits["training"].rows or 0)]
    runs = {name: [Run(*run) for run in x.runs or ()] for name, x in manifest.splits.items()}
    ends = dict(manifest.series)
    return History(manifest.windows, manifest.row_weights, files, runs, ends, is_appending=True)


def _entry(
    split: str,
    sources: Mapping[str, NewRows],
    files: SplitEntry,
    history: History,
    first_row: int = 0,
) -> SplitEntry:
    """Describe a split. Overlapping windows are slow to score, so only so many are held out."""
    windows, runs = history.windows, np.array(history.runs[split], np.int64).reshape(-1, 3)
    n_windows = len(window_starts(runs, windows, windows.stride))
    if n_windows == 0:
        longest = int((runs[:, 2] - runs[:, 1]).max(initial=0))
        has_past = windows.horizon and (runs[:, 1] > runs[:, 0]).any()
        needed = windows.horizon if has_past and longest < windows.horizon else windows.span
        cure = "Add steps" + (" or fill their gaps" if windows.time else "")
        raise HparamError(
            f"{sources.get(split, sources['training']).source} is too short: the {split} split "
            f"gets no window. Its longest series has {longest:,} steps in a row there, and "
            f"prepare.window and prepare.horizon take {needed:,}. {cure}, shorten those, or "
            "change the fractions that are held out."
        )

    stride = None
    if split != "training" and n_windows > _MAX_HELD_OUT_WINDOWS:
        factors = itertools.count(math.ceil(n_windows / _MAX_HELD_OUT_WINDOWS))
        stride = windows.stride * next(x for x in factors if math.gcd(x, _SEASONS) == 1)
        log.info(f"The {split} split is long, so it has a window every {stride:,} steps.")
    return files.model_copy(update={"runs": (runs - first_row).tolist(), "stride": stride})


def _mapped(manifest: Manifest, folder: Path, n_rows: int) -> Rows:
    return {
        name: open_array(folder / STEPS / str(array.file), array.dtype, array.shape, n_rows)
        for name, array in manifest.arrays.items()
    }


class _Draft:
    """Writes one source's steps after another's."""

    def __init__(self, writer: DatasetWriter, manifest: Manifest) -> None:
        self._writer, self._manifest = writer, manifest
        self._first_row = 0

    def add(self, rows: NewRows, windows: Windows, max_filled: int | None = None) -> Arrangement:
        """Write a keyed source by series and by time, with blank steps in its short gaps."""
        self._first_row = self._writer.n_rows[STEPS]
        found = arrange(self._writer.add(STEPS, rows), windows, max_filled)
        if found.order is not None:
            steps, weights = self.last_steps(), self._manifest.row_weights
            blanks = found.order[found.order == BLANK]
            self._rewrite(found.order, blanks, lambda rows: take_steps(steps, rows, weights))
            if len(blanks):
                log.info(
                    f"{rows.source} lacks {len(blanks):,} steps, which count as missing values."
                )
        if n_gaps := len(found.sizes) - found.n_series:
            log.info(f"{rows.source} has {n_gaps:,} gaps or repeated times, which no window spans.")
        return found

    def join(self, history: History, split: str, rows: NewRows) -> None:
        """Write a later source, with copies of the steps that lead up to it, into the history."""
        found = self.add(rows, history.windows)
        if context := history.join(split, found, self.last_steps(), is_adjacent=True):
            places, copied = np.transpose(context)
            order = np.insert(np.arange(found.sizes.sum()), places, BLANK)
            self._rewrite(order, copied, history.take)
        history.files.append(self.last_steps())

    def last_steps(self) -> Rows:
        """Map the rows of the last source."""
        writer = self._writer
        steps = _mapped(writer.describe(self._manifest), writer.folder, writer.n_rows[STEPS])
        return {name: values[self._first_row :] for name, values in steps.items()}

    def _rewrite(self, order: Integers, added: Integers, take: Callable[[Integers], Rows]) -> None:
        """Put the last source's rows in `order`, with the `added` ones in its blank places."""
        order = order.copy()
        order[order == BLANK] = np.arange(len(order) - len(added), len(order))
        if len(added):
            pieces = np.array_split(added, math.ceil(len(added) / _ADDED_ROWS))
            self._writer.fill(STEPS, map(take, pieces))
        self._writer.reorder(STEPS, order)
