"""Reads the user's files as rows for a known schema, in the way that training's files were read.

Held-out files, `--append`, `evaluate` and `predict` all use `read_rows`. A request says which
columns or arrays the caller needs, and how to encode each block of them.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, option
from hparam.data.manifest import ArrayEntry, Manifest
from hparam.ingest.arrays.part import Part
from hparam.ingest.arrays.values import class_numbers
from hparam.ingest.columns import TableLayout
from hparam.ingest.sources import Source, expand, open_parts, open_tables
from hparam.ingest.tables.table import Chunk, Table, refusing_total
from hparam.schema.schema import Array, Dialect, Rows, Schema, n_rows_in
from hparam.settings.sources import ReadSettings


class NewRows(NamedTuple):
    files: Sequence[Iterator[Rows]]
    """Each file's encoded blocks, which are read on demand."""
    source: str
    """The first file's name, for messages."""
    parts: Sequence[Part] = ()

    @property
    def blocks(self) -> Iterator[Rows]:
        return itertools.chain.from_iterable(self.files)


@dataclass(frozen=True, slots=True)
class TableRequest:
    columns: list[str]
    role: str
    """Why the columns are needed, for the error about an absent one."""
    encode: Callable[[Chunk], Rows]
    summed: Collection[str] = ()
    """The columns that are checked for a last row of totals."""
    id_columns: Sequence[str] = ()
    keep_blank_rows: bool = False

    def read(self, tables: Sequence[Table]) -> NewRows:
        """Check every table's columns now, and read its rows on demand."""
        return NewRows([self._blocks(table) for table in tables], tables[0].source)

    def _blocks(self, table: Table) -> Iterator[Rows]:
        table = table.with_columns(self.columns, self.role)
        table = table.with_columns(self.id_columns, f"named by {option('id')}")
        names = [*self.columns, *self.id_columns]
        chunks = table.chunks(names, keep_blank_rows=self.keep_blank_rows)
        return (self.encode(chunk) for chunk in refusing_total(chunks, self.summed))


@dataclass(frozen=True, slots=True)
class ArrayRequest:
    shapes: Mapping[str, tuple[int, ...] | None]
    """Each array's row shape, or None if any shape is allowed."""
    encode: Callable[[Rows, Part, int], Rows]
    """Takes a block, its part, and the number of its first row in that part."""
    labels: Collection[str] = ()
    """The arrays that may hold text."""

    def read(self, parts: Sequence[Part]) -> NewRows:
        return NewRows([self._blocks(part) for part in parts], parts[0].source, parts)

    def _blocks(self, part: Part) -> Iterator[Rows]:
        first_row = 0
        for rows in part.blocks(self.shapes, self.labels):
            yield self.encode(rows, part, first_row)
            first_row += n_rows_in(rows)


def read_rows(
    sources: Sequence[Source],
    request: TableRequest | ArrayRequest,
    settings: ReadSettings,
    trained: Dialect,
) -> NewRows:
    """Open files, folders, patterns or data in memory, and return their rows in encoded blocks."""
    if isinstance(request, TableRequest):
        return request.read(open_tables(expand(sources), settings, request.columns, trained))
    return request.read(open_parts(expand(sources, settings.shapes), settings))


def table_request(layout: TableLayout, role: str) -> TableRequest:
    """Request a table's inputs and targets, encoded as a data set stores them."""
    summed = [column.name for column in layout.columns if column.kind in ("number", "regression")]
    names = list(dict.fromkeys(column.name for column in layout.columns))
    return TableRequest(names, role, layout.encode, summed)


def array_request(known: Manifest | Schema) -> ArrayRequest:
    """Request inputs and targets, with class numbers in place of the user's own labels.

    Rows for a manifest will be stored, so all its arrays are read and get its dtypes and padding.
    Rows for a model's schema are only scored, so just the used arrays are read, unconverted.
    """
    names = known.arrays if isinstance(known, Manifest) else known.used_arrays
    arrays: dict[str, ArrayEntry | Array] = {name: known.arrays[name] for name in names}
    sparse = {x for name, a in arrays.items() if a.sparse for x in (name, a.sparse.values)}
    classes = {head.array or name: head.classes for name, head in known.heads.items()}
    labelled = known.dialect.labelled

    def encode(name: str, values: NDArray[Any], part: Part) -> NDArray[Any]:
        place = f"{part.place(name)}: {name!r}"
        if name in labelled and isinstance(labels := classes.get(name), list):
            values = class_numbers(values, labels, place)
        if isinstance(known, Manifest):
            values = _as_stored(values, known.arrays[name], place)
        return values

    return ArrayRequest(
        {name: None if name in sparse else array.shape for name, array in arrays.items()},
        lambda rows, part, _: {name: encode(name, values, part) for name, values in rows.items()},
        labelled,
    )


def _as_stored(values: NDArray[Any], entry: ArrayEntry, place: str) -> NDArray[Any]:
    """Convert values to the stored dtype and pad them. Refuse values that do not fit."""
    shape = entry.shape or ()
    if values.shape[1:] > shape or (entry.sparse and values.max() >= entry.sparse.n_ids):
        raise HparamError(
            f"{place} has longer lists or higher ids than the data set has room for. "
            "Prepare all the rows again."
        )
    if values.shape[1:] < shape:
        values = np.pad(values, [(0, 0), (0, shape[0] - values.shape[1])])

    with np.errstate(invalid="ignore", over="ignore"):
        stored = values.astype(entry.dtype, copy=False)
    is_lost = np.isinf(stored) != np.isinf(values) if stored.dtype.kind == "f" else stored != values
    if is_lost.any():
        raise HparamError(
            f"{place} has values that the data set's {stored.dtype} cannot hold. "
            "Convert them, or prepare all the rows again."
        )
    return stored
