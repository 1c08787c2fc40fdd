"""Turns tables into a data set in two streaming passes: one to profile them, one to write."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing, setting
from hparam.base.messages import tracked
from hparam.data.manifest import MAX_CLASSES, Manifest
from hparam.ingest.prepare import series
from hparam.ingest.prepare.column_kinds import ColumnKindRules
from hparam.ingest.prepare.column_profile import ColumnProfile
from hparam.ingest.prepare.columns import Column, TableLayout
from hparam.ingest.prepare.splitting import RowKeys, assign, record_draw
from hparam.ingest.prepare.writer import DatasetWriter
from hparam.ingest.rows import NewRows, read_rows, table_request
from hparam.ingest.series import with_keys
from hparam.ingest.sources import Source, open_tables
from hparam.ingest.tables.cells import composed
from hparam.ingest.tables.table import Chunk, Table, read_times, refusing_total
from hparam.schema.schema import Dialect
from hparam.settings.settings import Settings
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)

_USE_ANYWAY = "To use a column anyway, set its prepare.kinds."


def write_tables(
    writer: DatasetWriter,
    sources: Sequence[Source],
    held_out: Mapping[str, Sequence[Source]],
    targets: Sequence[str],
    all_settings: Settings,
) -> Manifest:
    """Write `sources`, split by the settings except for the splits that `held_out` supplies."""
    reading, settings = all_settings.read, all_settings.prepare
    tables = open_tables(sources, reading, targets)
    if not targets:
        raise HparamError(f"Name the column of {tables[0].source} to predict with --target.")
    if settings.masks:
        raise HparamError("prepare.masks is for arrays. Leave it out.")
    if settings.row_weights in targets:
        raise HparamError(
            f"{settings.row_weights!r} is a target and prepare.row_weights. Choose one."
        )

    tables, features = _aligned(tables, targets, settings)
    layout, dialect, keys = _infer_layout(tables, features, targets, settings)
    request = table_request(layout, f"which {tables[0].source} has")
    if settings.windows:
        request = with_keys(request, settings.windows)
    given = {split: read_rows(x, request, reading, dialect) for split, x in held_out.items()}
    remembered = {"missing_words": reading.missing, "dialect": dialect}
    manifest = layout.manifest().model_copy(update=remembered)

    if settings.windows:
        main = {"training": NewRows(request.read(tables), tables[0].source)}
        stored = series.store(writer, main | given, settings.windows)
        return series.with_splits(manifest, stored, settings)

    splits = assign(keys, held_out, settings)
    writer.distribute(request.read(tables), splits)
    for split, rows in given.items():
        writer.fill(split, rows.blocks, rows.source)
    drawn_by = record_draw(keys, splits, settings, writer.folder)
    return manifest.model_copy(update={"drawn_by": drawn_by})


def _aligned(
    tables: Sequence[Table], targets: Sequence[str], settings: PrepareSettings
) -> tuple[list[Table], list[str]]:
    """Return the tables under the same column names, and the columns that might be inputs."""
    first = tables[0].with_columns(targets, "named by --target")
    first = first.with_columns(settings.drop, "named to be dropped")
    first = first.with_columns(settings.named_columns, "named under [prepare]")
    if "" in first.columns:
        log.warning(f"{first.source} has a column without a name, which is left out.")

    unused = {
        "",
        *settings.drop,
        *_index_and_folder_columns(tables, {*targets, *settings.named_columns}),
    }
    needed = [name for name in first.columns if name not in unused]
    needed += filter(None, [*targets, settings.group, settings.time, settings.row_weights])
    aligned = [table.with_columns(needed, f"which {first.source} has") for table in tables[1:]]
    for table in aligned:
        extra = {*table.columns} - {*needed, *unused}
        first.with_columns(sorted(extra), f"which {table.source} has")

    unused |= {*targets, settings.group or "", settings.row_weights or ""}
    if settings.window and settings.time and settings.time not in settings.kinds:
        unused.add(settings.time)  # A model would learn its trend, which soon leaves its range.
    return [first, *aligned], [name for name in first.columns if name not in unused]


def _index_and_folder_columns(tables: Sequence[Table], named: set[str]) -> set[str]:
    """Return the columns to leave out unless `named`: an index, and folders that split nothing."""
    index = {name for table in tables for name in table.reader.index_columns} - named
    if shown := sorted(index.intersection(tables[0].columns)):
        log.warning(f"Left out of {tables[0].source}: {listing(shown)} (the index). {_USE_ANYWAY}")

    # A folder such as `run=3` above all the files, or above only some, partitions nothing.
    folders = {name for table in tables for name in table.partition} - named
    return index | {
        name
        for name in folders
        if not all(name in table.partition for table in tables)
        or len({table.partition[name] for table in tables}) == 1
    }


def _infer_layout(
    tables: Sequence[Table], features: list[str], targets: Sequence[str], settings: PrepareSettings
) -> tuple[TableLayout, Dialect, RowKeys]:
    first = tables[0]
    value_formats = dict(zip(first.columns, first.formats, strict=True))
    profiles = {
        name: ColumnProfile(
            value_formats[name],
            is_target=name in targets,
            is_category=settings.kinds.get(name) == "category",
        )
        for name in (*features, *targets)
    }
    keys = _KeyCollector(targets, settings)
    names = [*profiles, *filter(None, [settings.group, settings.time])]
    for table in tables:
        keys.rows_per_file.append(0)
        chunks = refusing_total(table.chunks(names), profiles)
        for chunk in tracked(chunks, f"Reading {table.source}", _n_rows):
            keys.add(chunk)
            for name, profile in profiles.items():
                profile.add(chunk[name])

    if sum(keys.rows_per_file) == 0:
        raise HparamError(f"{first.source} has a header but no rows. Check the file.")

    found = {name: ColumnKindRules(first.source, name, x, settings) for name, x in profiles.items()}
    heads = [found[name].as_target() for name in targets]
    inputs = _useful([found[name] for name in features], first, may_be_none=settings.horizon > 0)
    formats = {each.name: found[each.name].format_as(each.kind) for each in (*inputs, *heads)}
    if settings.window and settings.time:
        own = value_formats[settings.time].column
        formats.setdefault(settings.time, own.model_copy(update={"date_numbers": None}))
    elif settings.window and (dates := [each.name for each in inputs if each.kind == "date"]):
        log.warning(
            f"The rows of {first.source} are taken as even steps, oldest first. To sort and check "
            f"them by {dates[0]!r}, add {setting('prepare.time', dates[0])}."
        )
    layout = TableLayout.of_columns(
        inputs, heads, row_weights=settings.row_weights, has_past=settings.horizon > 0
    )
    return layout, first.dialect(formats, targets), keys.result(first.source, heads)


def _useful(features: list[ColumnKindRules], table: Table, *, may_be_none: bool) -> list[Column]:
    useless = defaultdict(list)
    for each in features:
        is_first = each.name == table.columns[0] and len(features) > 1
        useless[each.why_useless(is_first=is_first)].append(each)

    kept = useless.pop(None, [])
    reasons = "; ".join(f"{listing(x.name for x in each)} ({why})" for why, each in useless.items())
    if not (kept or may_be_none):
        left_out = f" Left out: {reasons}. {_USE_ANYWAY}" if reasons else " Keep at least one."
        raise HparamError(f"{table.source} has no column left to predict from.{left_out}")
    if reasons:
        log.warning(f"Left out of {table.source}: {reasons}. {_USE_ANYWAY}")
    return [each.as_input() for each in kept]


class _KeyCollector:
    """Collects each row's class, group and time, if the split needs them."""

    def __init__(self, targets: Sequence[str], settings: PrepareSettings) -> None:
        self.rows_per_file: list[int] = []
        self._settings = settings
        self._codes: dict[str, dict[str, int]] = {n: {} for n in (*targets, settings.group) if n}
        self._coded: dict[str | None, list[NDArray[Any]]] = defaultdict(list)
        self._times: list[NDArray[Any]] = []

    def add(self, chunk: Chunk) -> None:
        self.rows_per_file[-1] += _n_rows(chunk)
        if self._settings.window:  # A series finds its keys as it is written.
            return
        for name, codes in list(self._codes.items()):
            distinct, which = chunk[name].unique()
            own = [codes.setdefault(composed(x), len(codes)) for x in distinct.text.to_pylist()]
            self._coded[name].append(np.array(own, np.int32)[which])
            if len(codes) > 2 * MAX_CLASSES and name != self._settings.group:  # It is a quantity.
                del self._codes[name], self._coded[name]

        if self._settings.time:
            self._times.append(read_times(chunk[self._settings.time]))

    def result(self, source: str, heads: list[Column]) -> RowKeys:
        classes = self._coded[next((head.name for head in heads if head.labels), None)]
        groups = self._coded[self._settings.group]
        return RowKeys(source, self.rows_per_file, classes, groups, self._times)


def _n_rows(chunk: Chunk) -> int:
    return len(next(iter(chunk.values())).rows)
