"""Reads appended rows, so that they are encoded like a data set's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hparam.base.errors import HparamError, listing
from hparam.data.dataset import open_stored
from hparam.data.manifest import MANIFEST, Manifest
from hparam.ingest.columns import TableLayout
from hparam.ingest.keys import with_keys
from hparam.ingest.prepare.column_profile import MAX_CATEGORIES, MAX_LABEL_LENGTH
from hparam.ingest.rows import NewRows, array_request, read_rows, table_request
from hparam.ingest.sources import Source, open_tables
from hparam.ingest.tables.cells import Cells, composed
from hparam.schema.schema import Schema
from hparam.settings.sources import ReadSettings


def reading_for(out: Path, reading: ReadSettings) -> ReadSettings:
    """Add the shapes of a data set's raw files, by which those are found in a folder."""
    remembered = Manifest.load(out / MANIFEST).dialect.shapes if (out / MANIFEST).is_file() else {}
    return reading.model_copy(update={"shapes": remembered | reading.shapes})


def read_appended(
    out: Path, sources: Mapping[str, Sequence[Source]], reading: ReadSettings
) -> tuple[Manifest, dict[str, NewRows]]:
    """Return the manifest with any new categories, and each split's keyed rows."""
    manifest = Manifest.load(out / MANIFEST)
    # The heads that are switched off have files too, which must grow with the others.
    schema = open_stored(out, dict.fromkeys(manifest.heads, 1)).schema
    reading = reading.as_trained(schema)
    groups = _group_columns(manifest, out)
    if schema.is_table:
        manifest = _with_new_categories(manifest, sources["training"], reading, out)
        request: Any = table_request(_layout(manifest, schema, out), f"which {out} has")
    else:
        request = array_request(manifest.without_units())
    request = with_keys(request, manifest.windows, groups)
    rows = {split: read_rows(x, request, reading, manifest.dialect) for split, x in sources.items()}
    return manifest, rows


def _group_columns(manifest: Manifest, out: Path) -> list[str]:
    if manifest.unit:
        return manifest.unit.columns if manifest.unit.kind == "group" else []
    if manifest.drawn_by == "groups" and not manifest.windows:
        raise HparamError(
            f"{out} is split by groups, but does not record their names, so new rows of a "
            "held-out group would be trained on. Prepare all the rows again."
        )
    return []


def _layout(manifest: Manifest, schema: Schema, out: Path) -> TableLayout:
    """Return the layout of every stored column, input or not, with the manifest's categories."""
    arrays = {
        name: array.model_copy(update={"categories": manifest.arrays[name].categories})
        for name, array in schema.arrays.items()
    }
    tables = [name for name, x in arrays.items() if x.columns and name != schema.row_weights]
    inputs = list(dict.fromkeys([*schema.inputs, *tables]))
    layout = TableLayout.of_schema(schema.model_copy(update={"arrays": arrays, "inputs": inputs}))
    if orphans := sorted(arrays.keys() - {*layout.inputs, *layout.targets, *layout.weights}):
        raise HparamError(
            f"{out / MANIFEST} names no column for {listing(orphans)}, so a table cannot extend "
            "that. Remove it from [arrays], or give it a head of weight 0."
        )
    return layout


def _with_new_categories(
    manifest: Manifest, sources: Sequence[Source], reading: ReadSettings, out: Path
) -> Manifest:
    """Add the categories that only the sources have. Earlier codes keep their meaning."""
    arrays = dict(manifest.arrays)
    for name, array in manifest.arrays.items():
        inputs = [column for column in array.columns or () if column not in manifest.heads]
        if not (inputs and array.categories):
            continue
        labels = dict(zip(array.columns or (), array.categories, strict=True))
        room = min(int(np.iinfo(str(array.dtype)).max), MAX_CATEGORIES)
        for table in open_tables(sources, reading, inputs, manifest.dialect):
            for chunk in table.with_columns(inputs, f"which {out} has").chunks(inputs):
                for column, cells in chunk.items():
                    labels[column] = labels[column] + _unseen(cells, labels[column], room)
        arrays[name] = array.model_copy(update={"categories": list(labels.values())})
    return manifest.model_copy(update={"arrays": arrays})


def _unseen(cells: Cells, known: list[str], room: int) -> list[str]:
    is_new = (cells.positions_in(known) < 0) & ~cells.is_missing
    new = sorted({composed(text) for text in cells.only(is_new).text.to_pylist()})
    if len(known) + len(new) > room or any(len(text) > MAX_LABEL_LENGTH for text in new):
        cells.refuse(
            is_new,
            f"That is a new category, and the data set has room for only {room:,} in a column, of "
            f"{MAX_LABEL_LENGTH:,} characters each. Prepare all the rows again.",
        )
    return new
