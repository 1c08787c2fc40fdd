"""Writes a new data set from the user's sources, or appends them to an existing one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from hparam.base.errors import HparamError, listing
from hparam.data.checks import check_source
from hparam.data.dataset import Dataset, open_dataset, open_stored
from hparam.data.inspection import check_split, describe
from hparam.data.manifest import MANIFEST, Manifest, SplitEntry
from hparam.ingest.arrays.part import Part
from hparam.ingest.prepare import series
from hparam.ingest.prepare.arrays import write_arrays
from hparam.ingest.prepare.columns import TableLayout
from hparam.ingest.prepare.tables import write_tables
from hparam.ingest.prepare.targets import with_head_settings
from hparam.ingest.prepare.writer import DatasetWriter, appending, creating
from hparam.ingest.rows import NewRows, TableRequest, array_request, read_rows, table_request
from hparam.ingest.series import with_keys
from hparam.ingest.sources import Source, expand, holds_arrays, open_parts
from hparam.schema.schema import Schema
from hparam.settings.settings import Settings

Found = TypeVar("Found")


@dataclass(frozen=True, slots=True)
class Sources:
    main: Sequence[Source]
    held_out: Mapping[str, Source] = field(default_factory=dict)
    """The source of each split that the user gave separately."""


def prepare(
    sources: Sources, out: Path, targets: Sequence[str], settings: Settings, *, force: bool
) -> dict[str, Any]:
    """Write a data set if it passes validation. Return its description, warnings included."""
    main = expand(sources.main)
    targets = list(dict.fromkeys(targets))
    held_out = {split: expand([source]) for split, source in sources.held_out.items()}
    files = [x for x in chain(main, *held_out.values()) if isinstance(x, Path)]
    if inside := [file for file in files if file.resolve().is_relative_to(out.resolve())]:
        raise HparamError(f"{inside[0]} is in {out}, which is to be written. Choose another --out.")

    parts: list[Part] = []
    with creating(out, force=force) as writer:
        if holds_arrays(main[0]):
            others = {split: open_parts(each, settings.read) for split, each in held_out.items()}
            main_parts = open_parts(main, settings.read)
            manifest = write_arrays(writer, main_parts, others, targets, settings)
            parts += chain(main_parts, *others.values())
        else:
            manifest = write_tables(writer, main, held_out, targets, settings)

        writer.describe(with_head_settings(manifest, settings.prepare))
        description = _check_draft(writer.folder, describe, parts, out)
    return description | {"manifest": str(out / MANIFEST)}


def append(sources: Sources, out: Path, settings: Settings) -> None:
    """Add rows to a data set if they pass validation.

    All rows of the main sources go to training, so that scores before and after stay comparable.
    """
    by_split = {"training": sources.main} | {s: [each] for s, each in sources.held_out.items()}
    with appending(out) as writer:
        manifest = Manifest.load(out / MANIFEST)
        schema = _with_every_array(out, manifest)
        request = _request_for_table(schema, out) if schema.is_table else array_request(manifest)
        if manifest.windows:
            request = with_keys(request, manifest.windows)
        reading = settings.read.as_trained(schema)
        new = {s: read_rows(x, request, reading, schema.dialect) for s, x in by_split.items()}
        parts = [part for rows in new.values() for part in rows.parts]
        if manifest.windows:
            grown = _append_steps(writer, manifest, new, parts, out)
        else:
            grown = _append_rows(writer, manifest, new, parts, out)
        grown.save(writer.folder / MANIFEST)


def _append_rows(
    writer: DatasetWriter, before: Manifest, new: dict[str, NewRows], parts: list[Part], out: Path
) -> Manifest:
    """Write and check new rows. Return the manifest of the data set with them."""
    for split, rows in new.items():
        writer.fill(split, rows.blocks, rows.source)
    added = writer.describe(before.model_copy(update={"splits": {}}))

    def check(dataset: Dataset) -> None:
        for name, split in dataset.splits.items():
            check_split(dataset.schema, split, is_whole=name not in before.splits)

    _check_draft(writer.folder, check, parts, out)
    splits = dict(before.splits)
    for name in added.splits:
        n_before = splits.get(name, SplitEntry()).rows or 0
        splits[name] = SplitEntry(folder=name, rows=n_before + writer.n_rows[name])
    is_users = "validation" in new and before.drawn_by == "rows"
    drawn_by = None if is_users else before.drawn_by
    return added.model_copy(update={"splits": splits, "drawn_by": drawn_by})


def _append_steps(
    writer: DatasetWriter, before: Manifest, new: dict[str, NewRows], parts: list[Part], out: Path
) -> Manifest:
    """Write and check new steps. Return the manifest of the data set with them."""
    assert before.windows
    stored = series.store(writer, new, before.windows)
    draft = {"splits": {"training": stored["training"].files}}
    added = writer.describe(before.model_copy(update=draft))

    def check(steps: Dataset) -> None:
        check_split(steps.schema, steps.splits["training"], is_whole=False)

    _check_draft(writer.folder, check, parts, out, opener=open_stored)
    return series.extended(before.model_copy(update={"arrays": added.arrays}), stored)


def _with_every_array(out: Path, manifest: Manifest) -> Schema:
    """Return the schema with the heads and columns that are switched off, whose files grow too."""
    schema = open_stored(out, dict.fromkeys(manifest.heads, 1)).schema
    columns = [name for name, array in schema.arrays.items() if array.columns]
    columns = [name for name in columns if name != schema.row_weights]
    return schema.model_copy(update={"inputs": list(dict.fromkeys([*schema.inputs, *columns]))})


def _request_for_table(schema: Schema, out: Path) -> TableRequest:
    layout = TableLayout.of_schema(schema)
    if orphans := sorted(schema.arrays.keys() - {*layout.inputs, *layout.targets, *layout.weights}):
        raise HparamError(
            f"{out / MANIFEST} names no column for {listing(orphans)}, so a table cannot extend "
            "that. Remove it from [arrays], or give it a head of weight 0."
        )
    return table_request(layout, f"which {out} has")


def _check_draft(
    draft: Path,
    check: Callable[[Dataset], Found],
    parts: Sequence[Part],
    out: Path,
    opener: Callable[[Path], Dataset] = open_dataset,
) -> Found:
    """Open a draft and check it. A refusal names the user's file and row, if one is at fault."""
    manifest = Manifest.load(draft / MANIFEST)
    schema = None
    try:
        schema = open_stored(draft).schema
        return check(opener(draft))
    except HparamError as error:
        # The old traceback keeps the draft's files mapped, and NFS cannot remove mapped files.
        refusal = HparamError(str(error).replace(str(draft), str(out)))

    if schema:
        for part in parts:
            places = {name: f"{part.place(name)}: {name!r}" for name in manifest.arrays}
            check_source(array_request(manifest).read([part]), schema, places)
    raise refusal
