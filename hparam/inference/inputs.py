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
from hparam.ingest.arrays.part import Part
from hparam.ingest.rows import ArrayRequest, TableRequest, read_rows
from hparam.ingest.sources import format_of
from hparam.ingest.tables.cells import Cells
from hparam.ingest.tables.table import Chunk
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
    """Open and check the sources now, and return their rows in pieces."""
    tensors, settings = signature.inputs, settings.as_trained(signature)
    is_tabular = all(tensor.column is not None for tensor in tensors)
    if any(
        not isinstance(x, Path | pd.DataFrame) if is_tabular else isinstance(x, pd.DataFrame)
        for x in given
    ):
        wanted = "a table" if is_tabular else "numpy arrays"
        raise HparamError(f"This model reads {wanted}, with {listing(t.name for t in tensors)}.")

    doubts = _Doubts()
    request = (
        _table_request(tensors, id_name, doubts) if is_tabular else _array_request(tensors, id_name)
    )
    pieces = read_rows(_with_names(given, tensors), request, settings, signature.dialect).blocks
    first = [] if is_tabular else list(itertools.islice(pieces, 1))  # Reading checks the shapes.

    def then_warn() -> Iterator[Piece]:
        yield from itertools.chain(first, pieces)
        doubts.warn()

    return then_warn()


class _Doubts:
    """Counts suspicious cells, so that each column gets one warning for each reason."""

    def __init__(self) -> None:
        self._n_rows: Counter[tuple[str, str]] = Counter()
        self._first_places: dict[tuple[str, str], str] = {}

    def add(self, cells: Cells, is_doubtful: NDArray[np.bool_], why: str) -> None:
        if is_doubtful.any():
            self._n_rows[cells.column, why] += int(is_doubtful.sum())
            self._first_places.setdefault(
                (cells.column, why), cells.place(int(is_doubtful.argmax()))
            )

    def warn(self) -> None:
        for (column, why), place in self._first_places.items():
            log.warning(f"{place}, {why}. Rows like that: {self._n_rows[column, why]:,}.")


def _table_request(
    tensors: list[InputTensor], id_name: str | None, doubts: _Doubts
) -> TableRequest[Piece]:
    """Request the input columns. Every row gets a prediction, even a blank one."""
    names = [str(tensor.column) for tensor in tensors]

    def encode(chunk: Chunk) -> Piece:
        columns = [chunk[name] for name in names]
        is_blank = np.logical_and.reduce([cells.is_missing for cells in columns])
        doubts.add(columns[0], is_blank, "where every input is empty")
        inputs = {t.name: _values(t, x, doubts) for t, x in zip(tensors, columns, strict=True)}
        return Piece(inputs, chunk[id_name].values if id_name else None)

    return TableRequest(
        names,
        "an input of the model",
        encode,
        id_columns=[id_name] if id_name else [],
        keep_blank_rows=True,
    )


def _values(tensor: InputTensor, cells: Cells, doubts: _Doubts) -> NDArray[Any]:
    """Return a column's numbers, or its categories as they were written in training."""
    if tensor.categories is None:
        if pa.types.is_duration(cells.values.type) and not cells.spelling.format.unit:
            why = f"a duration, which this model reads as a count of {cells.values.type.unit}"
            doubts.add(cells, ~cells.is_missing, why)
        return cells.read(tensor.reading).astype(tensor.dtype)

    positions = cells.positions_in(tensor.categories)
    is_unseen = (positions < 0) & ~cells.is_missing
    doubts.add(cells, is_unseen, "a category that the model has not seen and treats as unknown")
    known = np.array(tensor.categories, dtype=object)[positions]
    return np.where(positions < 0, np.asarray(cells.text), known)


def _array_request(tensors: list[InputTensor], id_name: str | None) -> ArrayRequest[Piece]:
    def encode(rows: Rows, part: Part, first_row: int) -> Piece:
        with np.errstate(over="ignore"):
            inputs = {tensor.name: rows[tensor.array].astype(tensor.dtype) for tensor in tensors}
        for tensor in tensors:
            if len(infinite := np.argwhere(np.isinf(inputs[tensor.name]))):
                raise HparamError(
                    f"{part.place(tensor.array)}: row {first_row + infinite[0, 0]:,} (counting "
                    "from 0) has a value that is infinite in float32. Replace it, or make it NaN."
                )
        return Piece(inputs, pa.array(rows[id_name]) if id_name else None)

    shapes = {tensor.array: tensor.row_shape for tensor in tensors}
    return ArrayRequest(shapes | ({id_name: ()} if id_name else {}), encode)


def _with_names(given: Sequence[Source], tensors: list[InputTensor]) -> Sequence[sources.Source]:
    """Name the arrays that come without a name: raw files, and a model's only input."""
    paths = [x for x in given if isinstance(x, Path) and tensors[0].column is None]
    if len(given) == len(paths) == 1 and (raw := _raw_files(paths[0], tensors)):
        return [Part.of_arrays(str(paths[0]), raw)]

    files = [path for path in paths if path.is_file() and format_of(path) == "npy"]
    if len(tensors) == 1 and len(files) == len(given):
        return [Part.of_files({tensors[0].array: file}) for file in files]
    return [
        x if isinstance(x, Path | pd.DataFrame | Mapping | Part) else {tensors[0].array: x}
        for x in given
    ]


def _raw_files(source: Path, tensors: list[InputTensor]) -> Rows:
    """Open files that have the names of training's files. A raw file has no header to check."""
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
