"""Reads the rows to predict for, as values by input tensor."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing
from hparam.data.memmaps import has_npy_header, open_array
from hparam.exporting.signature import InputTensor, Signature
from hparam.inference.input_check import InputCheck
from hparam.ingest import sources
from hparam.ingest.arrays.part import Part
from hparam.ingest.rows import ArrayRequest, TableRequest, read_rows
from hparam.ingest.sources import format_of
from hparam.ingest.tables.cells import Cells
from hparam.ingest.tables.table import Chunk
from hparam.schema.schema import Rows
from hparam.settings.sources import ReadSettings

Source = sources.Source | NDArray[Any]

ID = "--id"
"""The key of the id column in a block of inputs. No tensor has this name."""


def read_inputs(
    given: Sequence[Source],
    signature: Signature,
    settings: ReadSettings,
    id_name: str | None,
    check: InputCheck,
) -> Iterator[Rows]:
    """Return blocks of rows by input tensor. The first is read now, so that errors come early."""
    tensors = signature.inputs
    is_tabular = all(tensor.column is not None for tensor in tensors)
    tables = [x for x in given if isinstance(x, Path | pd.DataFrame)]
    arrays = [x for x in given if not isinstance(x, pd.DataFrame)]
    if len(tables if is_tabular else arrays) < len(given):
        wanted = "a table" if is_tabular else "numpy arrays"
        raise HparamError(f"This model reads {wanted}, with {listing(t.name for t in tensors)}.")

    named = tables if is_tabular else _with_names(arrays, tensors)
    request = (
        _table_request(tensors, id_name, check) if is_tabular else _array_request(tensors, id_name)
    )
    blocks = read_rows(named, request, settings.as_trained(signature), signature.dialect).blocks
    return itertools.chain(list(itertools.islice(blocks, 1)), blocks)


def _table_request(
    tensors: list[InputTensor], id_name: str | None, check: InputCheck
) -> TableRequest:
    """Request the input columns. Every row gets a prediction, even a blank one."""
    names = [str(tensor.column) for tensor in tensors]

    def encode(chunk: Chunk) -> Rows:
        columns = [chunk[name] for name in names]
        is_blank = np.logical_and.reduce([cells.is_missing for cells in columns])
        check.flag(columns[0], is_blank, "where every input is empty")
        inputs = {t.name: _values(t, x, check) for t, x in zip(tensors, columns, strict=True)}
        return inputs | ({ID: chunk[id_name].values} if id_name else {})

    role = "an input of the model"
    return TableRequest(names, role, encode, id_column=id_name, keep_blank_rows=True)


def _values(tensor: InputTensor, cells: Cells, check: InputCheck) -> NDArray[Any]:
    """Return a column's numbers, or its categories as they were written in training."""
    if tensor.categories is None:
        if pa.types.is_duration(cells.values.type) and not cells.format.column.unit:
            why = f"a duration, which this model reads as a count of {cells.values.type.unit}"
            check.flag(cells, ~cells.is_missing, why)
        return cells.read(tensor.reading).astype(tensor.dtype)

    positions = cells.positions_in(tensor.categories)
    is_unseen = (positions < 0) & ~cells.is_missing
    check.flag(cells, is_unseen, "a category that the model has not seen and treats as unknown")
    known = np.array(tensor.categories, dtype=object)[positions]
    return np.where(positions < 0, np.asarray(cells.text), known)


def _array_request(tensors: list[InputTensor], id_name: str | None) -> ArrayRequest:
    def encode(rows: Rows, part: Part, first_row: int) -> Rows:
        with np.errstate(over="ignore"):
            inputs = {tensor.name: rows[tensor.array].astype(tensor.dtype) for tensor in tensors}
        for tensor in tensors:
            if len(infinite := np.argwhere(np.isinf(inputs[tensor.name]))):
                raise HparamError(
                    f"{part.place(tensor.array)}: row {first_row + infinite[0, 0]:,} (counting "
                    "from 0) has a value that is infinite in float32. Replace it, or make it NaN."
                )
        return inputs | ({ID: pa.array(rows[id_name])} if id_name else {})

    shapes = {tensor.array: tensor.row_shape for tensor in tensors}
    return ArrayRequest(shapes | ({id_name: ()} if id_name else {}), encode)


def _with_names(given: Sequence[Any], tensors: list[InputTensor]) -> Sequence[sources.Source]:
    """Name the arrays that come without a name: raw files, and a model's only input."""
    paths = [x for x in given if isinstance(x, Path)]
    if len(given) == len(paths) == 1 and (raw := _raw_files(paths[0], tensors)):
        return [Part.of_arrays(str(paths[0]), raw)]

    files = [path for path in paths if path.is_file() and format_of(path) == "npy"]
    if len(tensors) == 1 and len(files) == len(given):
        return [Part.of_files({tensors[0].array: file}) for file in files]
    return [x if isinstance(x, Path | Mapping) else {tensors[0].array: x} for x in given]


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
