"""Reads the rows to predict for, as values by input tensor."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing, option
from hparam.data.memmaps import has_npy_header, open_array
from hparam.exporting.served import category_names
from hparam.exporting.signature import InputTensor, Signature
from hparam.inference.ahead import HAS, IS_DATED, Ahead
from hparam.inference.input_check import InputCheck
from hparam.inference.sliding import ID, Cutter
from hparam.ingest import sources
from hparam.ingest.arrays.part import Part
from hparam.ingest.keys import with_keys
from hparam.ingest.rows import ArrayRequest, TableRequest, read_rows
from hparam.ingest.sources import format_of
from hparam.ingest.tables.cells import Cells
from hparam.ingest.tables.table import Chunk, times_are_dates
from hparam.schema.schema import ColumnFormat, Rows, Windows, n_rows_in
from hparam.settings.sources import ReadSettings

Source = sources.Source | NDArray[Any]


def read_inputs(
    given: Sequence[Source],
    signature: Signature,
    settings: ReadSettings,
    id_names: Sequence[str],
    check: InputCheck,
    ahead_of: Sequence[str] = (),
) -> Iterator[Rows]:
    """Return blocks of rows by input tensor, with the ids. A series is cut into windows.

    With `ahead_of`, the tensors of a forecast's targets, each series gets only its latest window.
    """
    tensors, windows = signature.inputs, signature.windows
    settings = settings.as_trained(signature)
    _require_form(given, signature)
    named: Sequence[Any] = given
    if not signature.is_tabular:
        files = sources.expand(_with_names(given, tensors), settings.shapes)
        named = sources.open_parts(files, settings)
        windows = windows and _for_series(named[0], tensors[0], windows)
    if ahead_of and windows is None:
        raise HparamError(
            f"{named[0].source} holds whole windows, but {option('ahead', True)} needs the steps "
            "of a series. Leave that out."
        )

    ids = [*windows.keys, *id_names] if windows else list(id_names)
    request = (
        table_request(tensors, ids, id_names, check)
        if signature.is_tabular
        else _array_request(tensors, ids, are_steps=windows is not None)
    )
    if ahead_of and windows:
        request = _with_flags(request, tensors, windows)
    found = read_rows(named, with_keys(request, windows), settings, signature.dialect)
    if windows is None:
        return with_first_read(found.blocks)

    cutter = Cutter(windows, tensors)
    if not ahead_of:
        return with_first_read(cutter.slide(found))
    has_zone = signature.dialect.columns.get(windows.time or "", ColumnFormat()).has_zone
    return with_first_read(Ahead(cutter, list(ahead_of), bool(has_zone)).windows(found))


def with_first_read(blocks: Iterator[Rows]) -> Iterator[Rows]:
    """Return the same blocks, but read the first one now, so that its errors come early."""
    return itertools.chain(list(itertools.islice(blocks, 1)), blocks)


def _require_form(given: Sequence[Source], signature: Signature) -> None:
    in_memory = [each for each in given if not isinstance(each, Path)]
    if any(isinstance(each, pd.DataFrame) != signature.is_tabular for each in in_memory):
        form = "a DataFrame" if signature.is_tabular else "a dict of arrays"
        names = listing(tensor.name for tensor in signature.inputs)
        raise HparamError(f"This model reads {names}. Give a file, or {form} with those names.")


def _for_series(part: Part, tensor: InputTensor, windows: Windows) -> Windows | None:
    """Return how to cut a part into windows, by the keys that it has, or None if it is cut."""
    first = next(part.blocks({tensor.array: None}), None)
    if first and first[tensor.array].ndim == len(tensor.shape):
        return None
    groups = [name for name in windows.groups if name in part.names]
    time = windows.time if windows.time in part.names else None
    return windows.model_copy(update={"group": groups, "time": time})


def _with_flags(
    request: TableRequest | ArrayRequest, tensors: list[InputTensor], windows: Windows
) -> TableRequest | ArrayRequest:
    """Also flag where each input has a value, and whether the times are dates.

    In a known column of categories, an empty cell is a value if training had it.
    """
    if isinstance(request, TableRequest):

        def encode_chunk(chunk: Chunk) -> Rows:
            rows = dict(request.encode(chunk))
            for tensor in tensors:
                cells = chunk[str(tensor.column)]
                rows[HAS + tensor.name] = ~cells.is_missing
                if tensor.categories and tensor.array in windows.known:
                    rows[HAS + tensor.name] |= cells.positions_in(tensor.categories) >= 0
            for name in windows.groups:  # As the series are told apart: without outer spaces.
                if rows[ID + name].dtype == object:
                    rows[ID + name] = np.asarray(chunk[name].text, object)
            if time := windows.time:
                rows[IS_DATED] = np.full(len(cells.rows), times_are_dates(chunk[time]))
            return rows

        return replace(request, encode=encode_chunk)

    def encode(rows: Rows, part: Part, first_row: int) -> Rows:
        own = dict(request.encode(rows, part, first_row))
        for tensor in tensors:
            is_missing = np.isnan(own[tensor.name]).reshape(len(own[tensor.name]), -1)
            is_absent = is_missing.any(1) if tensor.array in windows.known else is_missing.all(1)
            own[HAS + tensor.name] = np.logical_not(is_absent)
        if time := windows.time:
            own[IS_DATED] = np.full(n_rows_in(own), part.holds_dates(time))
        return own

    return replace(request, encode=encode)


def table_request(
    tensors: list[InputTensor], ids: list[str], id_names: Sequence[str], check: InputCheck
) -> TableRequest:
    """Request the input columns. Every row gets a prediction, even a blank one."""
    names = [str(tensor.column) for tensor in tensors]
    is_series = len(tensors[0].shape) > 1

    def encode(chunk: Chunk) -> Rows:
        columns = [chunk[name] for name in names]
        is_blank = np.logical_and.reduce([cells.is_missing for cells in columns])
        check.flag(columns[0], is_blank, "where every input is empty")
        inputs = {t.name: _values(t, x, check) for t, x in zip(tensors, columns, strict=True)}
        for name in ids:  # They keep their Arrow types, unless they must be cut into windows.
            values = chunk[name].values
            inputs[ID + name] = np.asarray(values) if is_series else values
        return inputs

    role = "an input of the model"
    return TableRequest(names, role, encode, id_columns=id_names, keep_blank_rows=True)


def _values(tensor: InputTensor, cells: Cells, check: InputCheck) -> NDArray[Any]:
    """Return a column's numbers, or its categories as they were written in training."""
    if tensor.categories is None:
        if pa.types.is_duration(cells.values.type) and not cells.format.column.unit:
            why = f"a duration, which this model reads as a count of {cells.values.type.unit}"
            check.flag(cells, ~cells.is_missing, why)
        return cells.read(tensor.reading).astype(tensor.dtype)

    positions = cells.positions_in(tensor.categories)
    is_unseen = (positions < 0) & ~cells.is_missing
    why = "a category that is new or was rare in training, and so is unknown"
    check.flag(cells, is_unseen, why)
    return category_names(tensor.categories)[positions + 1]


def _array_request(tensors: list[InputTensor], ids: list[str], *, are_steps: bool) -> ArrayRequest:
    def encode(rows: Rows, part: Part, first_row: int) -> Rows:
        with np.errstate(over="ignore"):
            inputs = {tensor.name: rows[tensor.array].astype(tensor.dtype) for tensor in tensors}
        for tensor in tensors:
            if len(infinite := np.argwhere(np.isinf(inputs[tensor.name]))):
                raise HparamError(
                    f"{part.place(tensor.array)}: row {first_row + infinite[0, 0]:,} (counting "
                    "from 0) has a value that is infinite in float32. Replace it, or make it NaN."
                )
        return inputs | {ID + name: rows[name] for name in ids}

    shapes = {tensor.array: tensor.row_shape for tensor in tensors}
    if are_steps:  # A step lacks a window's first axis.
        shapes = {name: (shape or ())[1:] for name, shape in shapes.items()}
    return ArrayRequest(shapes | dict.fromkeys(ids, ()), encode, labels=ids)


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
