"""Readers of the formats whose cells have types: DataFrames, Parquet, JSON Lines and xlsx."""

import io
import itertools
import json
import logging
import math
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from hparam.core.data_settings import ReadSettings
from hparam.core.errors import HparamError, listing, suggestion
from hparam.data.tables.heading import Heading, find_heading
from hparam.data.tables.text import TextFile

log = logging.getLogger(__name__)

Read = Callable[[], Iterable[list[pa.Array]]]
"""Starts one pass over a table, which yields some rows of every column at a time."""

_CHUNK_CELLS = 2**20
_HEADING_ROWS = 200


def open_frame(frame: pd.DataFrame) -> tuple[Heading, Read]:
    def read() -> Iterator[list[pa.Array]]:
        n_rows = _chunk_rows(frame.columns)
        for start in range(0, len(frame), n_rows):
            yield [_array(cells) for _, cells in frame.iloc[start : start + n_rows].items()]

    return _named(frame.columns), read


def open_parquet(path: Path) -> tuple[Heading, Read]:
    def read() -> Iterator[list[pa.Array]]:
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                for batch in file.iter_batches(_chunk_rows(file.schema_arrow.names)):
                    yield [_simplest(column) for column in batch.columns]
        except (pa.ArrowException, OSError) as error:
            raise _damaged(path, error) from None

    try:
        return _named(pyarrow.parquet.read_schema(path).names), read
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path, error) from None


def open_json(file: TextFile) -> tuple[Heading, Read]:
    """One object to a line, or one list of objects. A key that a record lacks is missing."""

    def records() -> Iterator[dict[str, Any]]:
        with file.stream() as stream, io.TextIOWrapper(stream, "utf-8-sig") as lines:
            is_list = file.head.lstrip("\ufeff \t\r\n").startswith("[")
            for number, line in enumerate([lines.read()] if is_list else lines, start=1):
                yield from _objects(line, number, file.path) if line.strip() else []

    keys = list(dict.fromkeys(key for record in records() for key in record))
    return _named(keys), lambda: _columns(([each.get(k) for k in keys] for each in records()), keys)


def open_workbook(
    path: Path, settings: ReadSettings, expected: Collection[str]
) -> tuple[Heading, Read]:
    first = [
        ["" if cell is None else str(cell).strip() for cell in row]
        for row in itertools.islice(_sheet_rows(path, settings.sheet, warn=True), _HEADING_ROWS)
    ]
    width = max(map(len, first), default=0)
    heading = find_heading([_padded(r, width, "") for r in first], settings, expected, str(path))

    def read() -> Iterator[list[pa.Array]]:
        rows = itertools.islice(_sheet_rows(path, settings.sheet), heading.n_rows, None)
        return _columns((_padded(row, width, None) for row in rows), heading.columns)

    return heading, read


def _sheet_rows(path: Path, name: str | None, *, warn: bool = False) -> Iterator[Sequence[Any]]:
    import openpyxl  # Other formats need not wait for it.

    with path.open("rb") as file:
        try:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError, OSError) as error:
            raise HparamError(
                f"{path} is a zip archive, but no xlsx workbook ({error}). Unpack it first."
            ) from None

        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        if name is not None and name not in sheets:
            raise HparamError(f"{path} has no sheet {name!r}. {suggestion(name, sheets)}")
        if name is None and len(sheets) > 1 and warn:
            log.warning(
                f"{path} has the sheets {listing(sheets)}. "
                "Unless read.sheet names another, the first is read."
            )

        sheet = sheets[name or next(iter(sheets))]
        sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
        yield from sheet.iter_rows(values_only=True)


def _padded(row: Sequence[Any], width: int, gap: Any) -> list[Any]:
    return [*row, *[gap] * (width - len(row))][:width]


def _objects(text: str, line: int, path: Path) -> list[dict[str, Any]]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        fault = f"line {line + error.lineno - 1:,} is not JSON ({error.msg})"
        raise HparamError(f"{path}: {fault}. Write one object on each line.") from None

    objects = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in objects):
        raise HparamError(f"{path}: line {line:,} holds no object. Write one on each line.")
    return objects


def _columns(rows: Iterator[list[Any]], names: Sequence[str]) -> Iterator[list[pa.Array]]:
    while chunk := list(itertools.islice(rows, _chunk_rows(names))):
        yield [_array(list(column)) for column in zip(*chunk, strict=True)]


def _array(values: "pd.Series[Any] | list[Any]") -> pa.Array:
    """Keep the values' type if they share one. Otherwise they are read as their text would be."""
    has_one_type = isinstance(values, pd.Series) and values.dtype != object
    if has_one_type or len({*map(type, values)} - {type(None)}) <= 1:
        try:
            return _simplest(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            pass
    return pa.array([_text(value) for value in values], pa.string())


def _simplest(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Arrow has several layouts for the same values."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    is_text = pa.types.is_large_string(array.type) or pa.types.is_string_view(array.type)
    return array.cast(pa.string()) if is_text else array


def _text(value: Any) -> str:
    if (
        value is None
        or value is pd.NA
        or value is pd.NaT
        or (isinstance(value, float) and math.isnan(value))
    ):
        return ""
    return value.isoformat() if isinstance(value, date) else str(value)


def _named(names: Iterable[object]) -> Heading:
    return Heading([str(name).strip() for name in names], 0, has_header=True)


def _chunk_rows(columns: Collection[object]) -> int:
    return max(_CHUNK_CELLS // max(len(columns), 1), 256)


def _damaged(path: Path, error: Exception) -> HparamError:
    return HparamError(f"{path} is not a whole Parquet file: {error}. Copy it again.")
