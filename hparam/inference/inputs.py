"""Reads the rows to predict for, as values by input tensor."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing
from hparam.data.memmaps import has_npy_header, open_array
from hparam.export.signature import InputTensor, Signature
from hparam.ingest import sources
from hparam.ingest.arrays.finding import format_of
from hparam.ingest.arrays.part import Part
from hparam.ingest.tables.cells import Cells
from hparam.ingest.tables.table import Table
from hparam.schema.schema import Rows, n_rows_in
from hparam.settings.sources import ReadSettings

log = logging.getLogger(__name__)

Source = sources.Source | NDArray[Any]


class Piece(NamedTuple):
    inputs: Rows
    """By tensor."""
    ids: pa.Array | None

    def cut(self, n_rows: int) -> Iterator["Piece"]:
        for start in range(0, n_rows_in(self.inputs), n_rows):
            rows = slice(start, start + n_rows)
            ids = None if self.ids is None else self.ids[rows]
            yield Piece({name: values[rows] for name, values in self.inputs.items()}, ids)


def read_inputs(
    given: Sequence[Source], signature: Signature, settings: ReadSettings, id_name: str | None
) -> Iterator[Piece]:
    """Check what can be checked at once, and return the rows in pieces."""
    tensors, ids = signature.inputs, [id_name] if id_name else []
    settings = settings.as_trained(signature)
    is_tabular = all(tensor.column is not None for tensor in tensors)
    tables = [each for each in given if isinstance(each, Path | pd.DataFrame)]
    arrays = [each for each in given if not isinstance(each, pd.DataFrame)]
    if len(tables if is_tabular else arrays) < len(given):
        wanted = "a table" if is_tabular else "numpy arrays"
        raise HparamError(f"This model reads {wanted}, with {listing(t.name for t in tensors)}.")

    if not is_tabular:
        parts = _open_parts(arrays, tensors, settings)
        pieces = (x for part in parts for x in _array_inputs(part, tensors, id_name))
        return itertools.chain(list(itertools.islice(pieces, 1)), pieces)

    columns = [str(tensor.column) for tensor in tensors]
    opened = [
        table.with_columns(columns, "an input of the model").with_columns(ids, "named by --id")
        for table in sources.open_tables(
            sources.expand(tables), settings, columns, signature.dialect
        )
    ]
    return _table_inputs(opened, tensors, id_name)


def _table_inputs(
    tables: list[Table], tensors: list[InputTensor], id_name: str | None
) -> Iterator[Piece]:
    """Every row gets a prediction. Doubtful ones get a warning too, once for each kind of doubt."""
    n_doubtful: Counter[tuple[str, str]] = Counter()
    first_places: dict[tuple[str, str], str] = {}

    def doubt(cells: Cells, is_doubtful: NDArray[np.bool_], why: str) -> None:
        if is_doubtful.any():
            n_doubtful[cells.column, why] += int(is_doubtful.sum())
            first_places.setdefault((cells.column, why), cells.place(int(is_doubtful.argmax())))

    def read(tensor: InputTensor, cells: Cells) -> NDArray[Any]:
        if tensor.categories is None:
            if pa.types.is_duration(cells.values.type) and not cells.spelling.format.unit:
                why = f"a duration, which this model reads as a count of {cells.values.type.unit}"
                doubt(cells, ~cells.is_missing, why)
            return cells.read(tensor.reading).astype(tensor.dtype)
        positions = cells.positions_in(tensor.categories)
        is_unseen = (positions < 0) & ~cells.is_missing
        doubt(cells, is_unseen, "a category that the model has not seen and treats as unknown")
        spelt = np.array(tensor.categories, dtype=object)[positions]
        return np.where(positions < 0, np.asarray(cells.text), spelt)

    names = [*(str(tensor.column) for tensor in tensors), *filter(None, [id_name])]
    for chunk in (x for table in tables for x in table.chunks(names, keep_blank_rows=True)):
        columns = [chunk[str(tensor.column)] for tensor in tensors]
        is_blank = np.logical_and.reduce([cells.is_missing for cells in columns])
        doubt(columns[0], is_blank, "where every input is empty")
        inputs = {t.name: read(t, cells) for t, cells in zip(tensors, columns, strict=True)}
        yield Piece(inputs, chunk[id_name].values if id_name else None)

    for (column, why), place in first_places.items():
        log.warning(f"{place}, {why}. Rows like that: {n_doubtful[column, why]:,}.")


def _array_inputs(part: Part, tensors: list[InputTensor], id_name: str | None) -> Iterator[Piece]:
    n_done, shapes = 0, {tensor.array: tensor.row_shape for tensor in tensors}
    for rows in part.blocks(shapes | ({id_name: ()} if id_name else {})):
        with np.errstate(over="ignore"):
            inputs = {tensor.name: rows[tensor.array].astype(tensor.dtype) for tensor in tensors}
        for tensor in tensors:
            if len(infinite := np.argwhere(np.isinf(inputs[tensor.name]))):
                raise HparamError(
                    f"{part.place(tensor.array)}: row {n_done + infinite[0, 0]:,} (counting from "
                    "0) has a value that is infinite in float32. Replace it, or make it NaN."
                )
        n_done += n_rows_in(rows)
        yield Piece(inputs, pa.array(rows[id_name]) if id_name else None)


def _open_parts(
    given: Sequence[Path | Rows | NDArray[Any]], tensors: list[InputTensor], settings: ReadSettings
) -> list[Part]:
    """Open arrays. A model's only input needs no name."""
    paths = [each for each in given if isinstance(each, Path)]
    if len(given) == len(paths) == 1 and (raw := _raw_namesakes(paths[0], tensors)):
        return [Part.of_arrays(str(paths[0]), raw)]

    files = [path for path in paths if path.is_file() and format_of(path) == "npy"]
    if len(tensors) == 1 and len(files) == len(given):
        return [Part.of_files({tensors[0].array: file}) for file in files]

    named = [x if isinstance(x, Path | Mapping) else {tensors[0].array: x} for x in given]
    return sources.open_parts(sources.expand(named), settings)


def _raw_namesakes(source: Path, tensors: list[InputTensor]) -> Rows:
    """A raw file does not say what it holds, so only a namesake of the training file is trusted."""
    arrays = {}
    for tensor in tensors:
        if tensor.trained_on is None:
            return {}
        file = source / tensor.trained_on.name if source.is_dir() else source
        if not (file.name == tensor.trained_on.name and file.is_file()):
            return {}
        dtype = None if has_npy_header(file) else tensor.trained_on.dtype
        arrays[tensor.array] = open_array(file, dtype, tensor.row_shape)
    return arrays
