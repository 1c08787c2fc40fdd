"""Reads tables for a new data set in two streaming passes: to profile them, and to encode them."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hparam.base.errors import HparamError, listing, option, setting
from hparam.base.messages import tracked
from hparam.data.manifest import Manifest
from hparam.ingest.columns import Column, TableLayout
from hparam.ingest.keys import with_keys, with_lots, with_times
from hparam.ingest.prepare.column_kinds import ColumnKindRules
from hparam.ingest.prepare.column_profile import ColumnProfile
from hparam.ingest.prepare.series.storage import with_time
from hparam.ingest.rows import NewRows, read_rows, table_request
from hparam.ingest.sources import Source, open_tables
from hparam.ingest.tables.table import Table, refusing_total
from hparam.ingest.tables.value_formats import ValueFormat
from hparam.schema.schema import Dialect
from hparam.settings.settings import Settings
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)

_USE_ANYWAY = "To use a column anyway, set its prepare.kinds."


def read_tables(
    sources: Mapping[str, Sequence[Source]], targets: Sequence[str], all_settings: Settings
) -> tuple[Manifest, dict[str, NewRows]]:
    """Profile the training tables. Return their manifest, and each split's keyed rows."""
    reading, settings = all_settings.read, all_settings.prepare
    tables = open_tables(sources["training"], reading, targets)
    settings = with_time(settings, tables[0], targets)
    if not targets:
        raise HparamError(
            f"Name the column of {tables[0].source} to predict with {option('target')}."
        )
    if settings.masks:
        raise HparamError("prepare.masks is for arrays. Leave it out.")
    if settings.row_weights in targets:
        raise HparamError(
            f"{settings.row_weights!r} is a target and prepare.row_weights. Choose one."
        )

    tables, features = _aligned(tables, targets, settings)
    layout, dialect = _infer_layout(tables, features, targets, settings)
    windows = settings.windows and settings.windows.model_copy(update={"known": layout.known})
    remembered = {"missing_words": reading.missing, "dialect": dialect, "windows": windows}
    manifest = layout.manifest().model_copy(update=remembered)

    request = table_request(layout, f"which {tables[0].source} has")
    request = with_keys(request, settings.windows, settings.groups)
    held_out = {
        split: read_rows(each, request, reading, dialect)
        for split, each in sources.items()
        if split != "training"
    }
    if not settings.windows:
        request = with_lots(with_times(request, settings.time), _own_columns(tables, settings.drop))
    return manifest, {"training": request.read(tables)} | held_out


def _own_columns(tables: Sequence[Table], dropped: Sequence[str]) -> list[str]:
    """Return the columns that say which row is which. Dropping one must not change the split."""
    first = tables[0]
    index = {"", *first.partition, *(name for x in tables for name in x.reader.index_columns)}
    shared = set.intersection(*(set(table.columns) for table in tables)) - index
    unused = [name for name in dropped if name in shared]
    if unused and not all(_can_read(table, unused) for table in tables):
        shared.difference_update(unused)
    return [name for name in first.columns if name in shared]


def _can_read(table: Table, columns: list[str]) -> bool:
    try:
        return all(len(cells.text) for chunk in table.chunks(columns) for cells in chunk.values())
    except HparamError:
        return False


def _aligned(
    tables: Sequence[Table], targets: Sequence[str], settings: PrepareSettings
) -> tuple[list[Table], list[str]]:
    """Return the tables under the same column names, and the columns that might be inputs."""
    first = tables[0].with_columns(targets, f"named by {option('target')}")
    first = first.with_columns(settings.drop, "named to be dropped")
    first = first.with_columns(settings.named_columns, "named under [prepare]")
    if "" in first.columns:
        log.warning(f"{first.source} has a column without a name, which is left out.")

    named = {*targets, *settings.named_columns}
    unused = {"", *settings.drop, *_index_and_folder_columns(tables, named)}
    needed = [name for name in first.columns if name not in unused]
    needed += filter(None, [*targets, *settings.groups, settings.time, settings.row_weights])
    aligned = [table.with_columns(needed, f"which {first.source} has") for table in tables[1:]]
    for table in aligned:
        extra = {*table.columns} - {*needed, *unused}
        first.with_columns(sorted(extra), f"which {table.source} has")

    unused |= {*targets, *settings.groups, settings.row_weights or ""}
    if settings.window and settings.time and settings.time not in settings.read_by_name:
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
) -> tuple[TableLayout, Dialect]:
    first = tables[0]
    value_formats = dict(zip(first.columns, first.formats, strict=True))
    groups = _groups_to_read(settings, targets)
    profiles = {
        name: ColumnProfile(
            value_formats[name],
            is_target=name in targets,
            is_category=name in groups or settings.kinds.get(name) == "category",
        )
        for name in (*features, *groups, *targets)
    }
    for table in tables:
        chunks = refusing_total(table.chunks(list(profiles)), profiles)
        for chunk in tracked(chunks, f"Reading {table.source}", lambda x: len(x[targets[0]].rows)):
            for name, profile in profiles.items():
                profile.add(chunk[name])

    if profiles[targets[0]].n_rows == 0:
        raise HparamError(f"{first.source} has a header but no rows. Check the file.")

    found = {name: ColumnKindRules(first.source, name, x, settings) for name, x in profiles.items()}
    heads = [found[name].as_target() for name in targets]
    inputs = _useful([found[name] for name in features], first, may_be_none=settings.horizon > 0)
    formats = {each.name: found[each.name].format_as(each.kind) for each in (*inputs, *heads)}
    if settings.window and settings.time:
        own = value_formats[settings.time].column
        formats.setdefault(settings.time, own.model_copy(update={"date_numbers": None}))
    if settings.horizon:
        inputs = [replace(x, is_known=x.name in settings.known) for x in inputs]
        inputs += _as_inputs([found[name] for name in groups], settings)
        inputs = _with_calendar(inputs, value_formats, settings)
    layout = TableLayout.of_columns(
        inputs, heads, row_weights=settings.row_weights, has_past=settings.horizon > 0
    )
    return layout, first.dialect(formats, targets)


def _groups_to_read(settings: PrepareSettings, targets: Sequence[str]) -> list[str]:
    """Return the columns by which a forecast tells series apart, unless it is for new series."""
    if not settings.horizon or settings.holds_out_series:
        return []
    return [name for name in settings.groups if name not in (*settings.drop, *targets)]


def _as_inputs(groups: list[ColumnKindRules], settings: PrepareSettings) -> list[Column]:
    """Return the group's columns as categories, and tell the user that exports will list them."""
    columns = [column for each in groups if (column := each.as_group())]
    if names := [column.name for column in columns]:
        log.info(
            f"The model reads {listing(names)} to tell the series apart, so its exports name "
            f"them. If that is secret, add {setting('prepare.drop', [*settings.drop, *names])}."
        )
    return columns


def _with_calendar(
    inputs: list[Column], formats: Mapping[str, ValueFormat], settings: PrepareSettings
) -> list[Column]:
    """Make the time a known input, if it holds dates and is not dropped."""
    time = settings.time
    if time is None or time in settings.drop:
        return inputs
    are_dates = formats[time].times_are_dates
    if not are_dates and any(x.name == time and x.is_known and x.kind == "date" for x in inputs):
        raise HparamError(
            f"{time!r} has its dates as numbers, so they give no calendar. Write them like "
            "2024-01-31, or remove the column from prepare.known."
        )
    if not are_dates or settings.kinds.get(time, "date") != "date":
        return inputs
    return [*(x for x in inputs if x.name != time), Column(time, "date", is_known=True)]


def _useful(features: list[ColumnKindRules], table: Table, *, may_be_none: bool) -> list[Column]:
    useless = defaultdict(list)
    for each in features:
        useless[each.why_useless(is_only=len(features) == 1 and not may_be_none)].append(each)

    kept = useless.pop(None, [])
    reasons = "; ".join(f"{listing(x.name for x in each)} ({why})" for why, each in useless.items())
    if not (kept or may_be_none):
        left_out = f" Left out: {reasons}. {_USE_ANYWAY}" if reasons else " Keep at least one."
        raise HparamError(f"{table.source} has no column left to predict from.{left_out}")
    if reasons:
        log.warning(f"Left out of {table.source}: {reasons}. {_USE_ANYWAY}")
    return [each.as_input() for each in kept]
