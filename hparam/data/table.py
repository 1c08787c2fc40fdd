"""Streams a CSV file or a DataFrame as chunks of text cells, for `prepare` and `predict` alike."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from hparam.core.errors import HparamError, suggestion

_CHUNK_BYTES = 2**22
_CHUNK_ROWS = 2**16
_MISSING = pa.array(["", "?", "na", "n/a", "#n/a", "nan", "null"])
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_SAVE_AS = (
    "Save it as CSV in UTF-8, with commas between the cells and one header on the first line."
)


@dataclass(frozen=True, slots=True)
class Cells:
    """Part of one column, as text without surrounding spaces."""

    text: pa.StringArray
    source: str
    column: str
    rows: NDArray[np.intp]
    """Counting from 1, below the header."""

    def place(self, index: int) -> str:
        cell = self.text[index].as_py()
        shown = repr(cell if len(cell) <= 40 else f"{cell[:40]}...")
        return f"{self.source}: column {self.column!r} has {shown} in data row {self.rows[index]:,}"

    def refuse(self, is_bad: NDArray[np.bool_], cure: str) -> None:
        if is_bad.any():
            raise HparamError(f"{self.place(int(is_bad.argmax()))}. {cure}")

    def matches(self, pattern: str) -> NDArray[np.bool_]:
        return np.asarray(pc.match_substring_regex(self.text, pattern, ignore_case=True))

    def is_empty(self) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(self.text, ""))

    def is_missing_number(self) -> NDArray[np.bool_]:
        return np.asarray(pc.is_in(pc.utf8_lower(self.text), _MISSING))

    def parsed(self) -> NDArray[np.float64]:
        """Return the numbers, with NaN for every cell that is not one."""
        try:
            return np.asarray(self.text.cast(pa.float64()))
        except pa.ArrowInvalid:
            numbers = pc.if_else(self.matches(_NUMBER), self.text, "nan")
            return np.asarray(numbers.cast(pa.float64()))

    def numbers(self) -> NDArray[np.float32]:
        """Return the numbers, with NaN where one is missing. Anything else is refused."""
        values = self.parsed()
        if np.isnan(values).any():
            cure = "Write a plain number like 1234.5, or leave the cell empty."
            self.refuse(np.isnan(values) & ~self.is_missing_number(), cure)
        cure = "Models compute with finite float32 numbers, so replace it."
        self.refuse(np.abs(values) > np.finfo(np.float32).max, cure)
        return values.astype(np.float32)

    def positions_in(self, names: list[str]) -> NDArray[np.int32]:
        """Return each cell's index in `names`, or -1."""
        return np.asarray(pc.index_in(self.text, pa.array(names, pa.string())).fill_null(-1))


Chunk = dict[str, Cells]


@dataclass(frozen=True, slots=True)
class Table:
    source: str
    columns: list[str]
    _read: Callable[[], Iterable[list[pa.StringArray]]]

    def require(self, columns: Iterable[str], role: str) -> None:
        for name in columns:
            if name in self.columns:
                continue
            fault = f"{self.source} has no column {name!r} ({role})"
            if len(self.columns) == 1 or self.columns.count("") > 1:  # Not a header at all.
                first_line = ",".join(self.columns)[:60]
                raise HparamError(f"{fault}: its first line is {first_line!r}. {_SAVE_AS}")
            raise HparamError(f"{fault}. {suggestion(name, self.columns)}")

    def chunks(self, *, keep_blank_rows: bool = False) -> Iterator[Chunk]:
        next_row = 1
        for raw in self._read():
            texts = [pc.utf8_trim_whitespace(column) for column in raw]
            rows = np.arange(next_row, next_row + len(texts[0]))
            next_row += len(rows)

            if not keep_blank_rows:
                is_filled = np.any([np.asarray(pc.not_equal(text, "")) for text in texts], axis=0)
                texts, rows = [text.filter(is_filled) for text in texts], rows[is_filled]
            if len(rows):
                named = zip(self.columns, texts, strict=True)
                yield {name: Cells(text, self.source, name, rows) for name, text in named}


def open_table(source: Path | pd.DataFrame) -> Table:
    if isinstance(source, pd.DataFrame):
        name = "The DataFrame"
        return Table(name, _header(source.columns, name), lambda: _read_frame(source))

    if not source.is_file():
        cause = "is a folder" if source.is_dir() else "does not exist"
        raise HparamError(f"{source} {cause}. Give the path of a CSV file.")
    with _reading(source, column_names=[]) as reader:
        names = reader.schema.names
    return Table(str(source), _header(names, str(source)), lambda: _read_csv(source, names))


def _header(names: Iterable[object], source: str) -> list[str]:
    header = [str(name).strip() for name in names]
    if not header:
        raise HparamError(f"{source} has no columns.")

    seen = set()
    for name in filter(None, header):
        if name in seen:
            raise HparamError(
                f"{source} has two columns named {name!r}. Check that its first line is a header, "
                "and give each column a name of its own."
            )
        seen.add(name)
    return header


def _read_frame(frame: pd.DataFrame) -> Iterator[list[pa.StringArray]]:
    for start in range(0, len(frame), _CHUNK_ROWS):
        texts = frame.iloc[start : start + _CHUNK_ROWS].astype("string").fillna("")
        yield [pa.array(cells.tolist(), pa.string()) for _, cells in texts.items()]


def _read_csv(path: Path, column_names: list[str]) -> Iterator[list[pa.StringArray]]:
    with _reading(path, column_names) as reader:
        for batch in reader:
            yield batch.columns


@contextmanager
def _reading(path: Path, column_names: list[str]) -> Iterator[csv.CSVStreamingReader]:
    """Open a reader that leaves the named columns as text, and explain whatever goes wrong."""
    try:
        with csv.open_csv(
            path,
            csv.ReadOptions(block_size=_CHUNK_BYTES, use_threads=False),
            csv.ParseOptions(
                newlines_in_values=True,
                ignore_empty_lines=len(column_names) != 1,  # In one column, that is an empty cell.
                invalid_row_handler=_skip_if_blank,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string())),
        ) as reader:
            yield reader
    except (pa.ArrowInvalid, UnicodeDecodeError) as error:
        raise HparamError(f"{path} cannot be read: {_cause(path, error)}. {_SAVE_AS}") from None
    except OSError as error:
        raise HparamError(f"Cannot read {path}: {error}. Check the file.") from None


def _skip_if_blank(row: csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


def _cause(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        is_binary = b"\0" in file.read(4096)
    if is_binary or isinstance(error, UnicodeDecodeError) or "invalid UTF8" in str(error):
        return "it is not UTF-8 text"
    return str(error).removeprefix("CSV parse error: ").splitlines()[0]
