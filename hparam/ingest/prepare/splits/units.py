"""Finds the independent unit of a source's rows, and with it how to hold some out."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hparam.data.folds import classes_of
from hparam.data.keys import (
    Keys,
    count_earlier,
    has_repeats,
    mixed,
    split_keys,
    with_targets,
)
from hparam.data.manifest import DrawnBy
from hparam.data.split import Split
from hparam.data.units import stretches, times_of
from hparam.ingest.keys import GROUP, LOT, TIME, SourceKeys
from hparam.profiling import dependence
from hparam.profiling.dependence import Excerpt
from hparam.profiling.repeats import repeats_are_natural
from hparam.schema.schema import Schema, Unit
from hparam.settings.sources import PrepareSettings

_MIN_SHARDS = 3
_MAX_UNSHARDED_SHARE = 0.1
_MAX_COPIES_SHARE, _FEW_COPIES = 0.05, 8
_MIN_REACHES_PER_BLOCK, _MAX_REACHES_PER_BLOCK = 2, 16
_MIN_BLOCKS, _USUAL_BLOCKS = 12, 40
_MAX_DATE_COLUMNS = 4


class Draw(NamedTuple):
    """How to hold rows out."""

    by: DrawnBy
    keys: NDArray[Any]
    """Each row's time, its position, its block's number, or else its unit's lot."""
    unit: Unit
    units: Keys


def is_decided(settings: PrepareSettings) -> bool:
    """Return whether the user has said how to split."""
    return bool(settings.split != "auto" or settings.group or settings.time)


@dataclass(frozen=True)
class UnitFinder:
    """Looks at all the rows of the main source, before any is held out."""

    schema: Schema
    rows: Split
    keys: SourceKeys
    settings: PrepareSettings

    def draw(self) -> Draw:
        """Follow the settings. Where they are silent, keep together what depends on each other."""
        draw = self._draw()
        ids = [each.name for each in self._ids if not each.is_recognisable or draw.by == "rows"]
        return draw._replace(unit=draw.unit.model_copy(update={"ids": ids}))

    def hidden_group(self) -> str | None:
        """Return a column that names groups which a model would recognise without it."""
        if is_decided(self.settings) or self._timed:
            return None
        return next((each.name for each in self._ids if each.is_recognisable), None)

    @cached_property
    def classes(self) -> NDArray[np.intp]:
        """Each row's class, or 0 without classes."""
        arrays = {head.array: self.rows.arrays[head.array] for head in self.schema.heads.values()}
        return classes_of(self.schema, arrays)

    def _draw(self) -> Draw:
        settings = self.settings
        if (groups := self.keys.get(GROUP)) is not None:
            return Draw("groups", groups, Unit(kind="group", columns=settings.groups), groups)
        if settings.time and (times := self.keys.get(TIME)) is not None:
            draw = self._by_time(settings.time, times) or self._singly()
            return draw._replace(by="time", keys=times)
        if settings.split == "random":
            return Draw("rows", _numbered_apart(self._lots), Unit(kind="row"), self._input_keys)
        if not is_decided(self.settings) and self._timed:
            return self._timed

        draw = self._by_blocks() or self._singly()
        if settings.split == "order":
            return draw._replace(by="order", keys=np.arange(self.rows.n_rows))
        if settings.split == "file" or self._has_mixed_shards:
            return draw._replace(by="files", keys=self._file_lots()[self._firsts])
        return draw

    # Rows and their copies.

    def _singly(self) -> Draw:
        """Draw each row with its copies, by the lowest of their lots."""
        is_copy = self._firsts != np.arange(self.rows.n_rows)
        lots = _numbered_apart(self._lots)
        if not is_copy.any():
            return Draw("rows", lots, Unit(kind="row"), self._input_keys)

        has_copies = np.bincount(self._firsts, minlength=len(lots))[self._firsts] > 1
        lots = np.where(has_copies, self._lots, lots)
        np.minimum.at(lots, self._firsts[is_copy], self._lots[is_copy])
        units = np.where(self._is_common, lots, self._input_keys)
        return Draw("rows", lots[self._firsts], Unit(kind="copies"), units)

    @cached_property
    def _lots(self) -> Keys:
        lots = self.keys.get(LOT)
        return split_keys(self.rows, with_targets(self.schema)) if lots is None else lots

    @cached_property
    def _input_keys(self) -> Keys:
        return split_keys(self.rows, self.schema.served_arrays)

    @cached_property
    def _firsts(self) -> NDArray[np.intp]:
        """For each row, the first of which it is a copy, or else itself."""
        own, inputs = np.arange(self.rows.n_rows), self.schema.served_arrays
        if not has_repeats(self._input_keys) or repeats_are_natural(self.schema, self.rows, inputs):
            return own
        _, firsts, codes = np.unique(self._input_keys, return_index=True, return_inverse=True)
        return np.where(self._is_common, own, firsts[codes])

    @cached_property
    def _is_common(self) -> NDArray[np.bool_]:
        """Flag the inputs of a usual case, not of one row: they are frequent, with many targets."""
        _, codes, sizes = np.unique(self._input_keys, return_inverse=True, return_counts=True)
        is_frequent = sizes > max(_MAX_COPIES_SHARE * len(codes), _FEW_COPIES)
        if is_frequent.any():
            examples = split_keys(self.rows, with_targets(self.schema))
            is_frequent &= np.bincount(codes[np.unique(examples, return_index=True)[1]]) > 1
        return np.asarray(is_frequent[codes])

    # Rows that share their errors.

    def _distinct_excerpt(self, order: NDArray[np.intp]) -> Excerpt:
        """Leave out copies, which would look like rows that share their errors."""
        return Excerpt.of(self.schema, self.rows, order[self._firsts[order] == order])

    @cached_property
    def _ids(self) -> list[dependence.Id]:
        if not self.schema.is_table:
            return []
        return self._distinct_excerpt(np.arange(self.rows.n_rows)).ids()

    @cached_property
    def _timed(self) -> Draw | None:
        """The draw by the first date column in whose order neighbours share their errors."""
        readings = (self.schema.arrays[name].readings for name in self.schema.inputs)
        dates = [column for each in readings for column in each if each[column] == "date"]
        for column in dates[:_MAX_DATE_COLUMNS]:
            times = times_of(self.schema, self.rows.arrays, column)
            if times is not None and (draw := self._by_time(column, times)):
                return draw
        return None

    def _by_time(self, column: str, times: NDArray[Any]) -> Draw | None:
        distinct = np.unique(times)
        order = np.lexsort((self._lots, times))  # Rows of one time may be sorted by their target.
        reach = self._distinct_excerpt(order).reach(may_be_sorted=False)
        if reach == 0 or len(distinct) < _MIN_BLOCKS:
            return None

        n_rows = _block_rows(reach, len(times))
        ends = times[order][::n_rows]
        duration = float(max(np.median(np.diff(ends)), np.median(np.diff(distinct))))
        unit = Unit(kind="time", columns=[column], n_rows=n_rows, duration=duration)
        return Draw("time", times, unit, stretches(times, duration))

    def _by_blocks(self) -> Draw | None:
        """Divide the rows into blocks of about one size, with borders where the inputs jump."""
        excerpt = Excerpt.of(self.schema, self.rows, np.arange(self.rows.n_rows))
        reach = excerpt.reach(may_be_sorted=True)
        if reach == 0:
            return None

        n_rows = _block_rows(reach, self.rows.n_rows)
        jumps = dependence.jumps(self.schema, self.rows)[n_rows // 2 :]
        windows = jumps[: len(jumps) // n_rows * n_rows].reshape(-1, n_rows)
        borders = n_rows // 2 + n_rows * np.arange(len(windows)) + windows.argmax(axis=1)
        blocks = np.searchsorted(borders, self._firsts, side="right")
        return Draw("blocks", blocks, Unit(kind="block", n_rows=n_rows), mixed(blocks))

    # Files.

    @property
    def _has_mixed_shards(self) -> bool:
        """Whether whole shards can be held out: their rows tend to be alike, but not by class."""
        sizes = self.keys.rows_per_file
        if self.schema.is_table or len(sizes) < _MIN_SHARDS:
            return False
        by_file = np.split(self.classes, np.cumsum(sizes)[:-1])
        n_shards = np.bincount(np.concatenate([np.unique(classes) for classes in by_file]))
        return bool((n_shards[self.classes] < _MIN_SHARDS).mean() <= _MAX_UNSHARDED_SHARE)

    def _file_lots(self) -> Keys:
        sizes = np.array([size for size in self.keys.rows_per_file if size] or [self.rows.n_rows])
        return _numbered_apart(np.add.reduceat(self._lots, sizes.cumsum() - sizes)).repeat(sizes)


def _numbered_apart(lots: Keys) -> Keys:
    """Give the second, third and later rows with one lot each a lot of their own."""
    return lots + count_earlier(lots).astype(np.uint64) if has_repeats(lots) else lots


def _block_rows(reach: int, n_rows: int) -> int:
    """Return a length far beyond the errors' reach, if that leaves enough blocks.

    It is a power of two, so that it seldom changes as a table grows.
    """
    shortest = min(_MIN_REACHES_PER_BLOCK * reach, n_rows / _MIN_BLOCKS)
    longest = min(_MAX_REACHES_PER_BLOCK * reach, n_rows / _USUAL_BLOCKS)
    return int(2 ** round(math.log2(max(shortest, longest, 2))))
