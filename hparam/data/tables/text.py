"""Reads delimited text: any usual encoding, separator and line end, compressed or not."""

import codecs
import csv
import io
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hparam.core.data_settings import ReadSettings
from hparam.core.errors import HparamError
from hparam.data.tables.heading import Heading, find_heading, fold, usual_width

log = logging.getLogger(__name__)

MAX_ROW_BYTES = 2**22
SPACES = " "

_SAMPLE_ROWS = 200
_SEPARATORS = {"\t": 2.0, ";": 2.0, "|": 2.0, ",": 1.5, SPACES: 0.8}
"""How much an even cut proves. Commas, and spaces above all, also occur inside cells."""
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True, slots=True)
class TextFile:
    path: Path
    encoding: str | None
    """None while all is ASCII, which leaves both UTF-8 and Windows-1252 open."""
    head: str
    """The whole lines of the first few megabytes."""
    is_all_in_head: bool

    @classmethod
    def open(cls, path: Path, encoding: str | None) -> Self:
        with _explaining(path), _decompressed(path) as stream:
            start = stream.read(MAX_ROW_BYTES)
            encoding = encoding or _guess_encoding(start)
            head = codecs.getincrementaldecoder(encoding or "ascii")().decode(start)
        if "\0" in head:
            raise HparamError(
                f"{path} is not text. Give a table as CSV, TSV, Parquet, xlsx or JSON Lines."
            )
        if len(start) == MAX_ROW_BYTES:
            head = head[: max(head.rfind("\n"), head.rfind("\r")) + 1]
            if not head:
                raise _row_too_long(path)
        return cls(path, encoding, head, is_all_in_head=len(start) < MAX_ROW_BYTES)

    @contextmanager
    def stream(self, skipped: str = "") -> Iterator[pa.NativeFile]:
        """Yield the bytes after the start `skipped`: as UTF-8, if the encoding is known."""
        with _explaining(self.path), _decompressed(self.path) as stream:
            recoded = pa.transcoding_input_stream(stream, self.encoding or "utf-8", "utf-8")
            recoded.read(len(skipped.encode()))
            yield recoded


@dataclass(frozen=True, slots=True)
class Delimited:
    file: TextFile
    separator: str
    heading: Heading
    preamble: str
    """All that comes before the first row of data."""

    @classmethod
    def open(cls, file: TextFile, settings: ReadSettings, expected: Collection[str]) -> Self:
        mark = "\ufeff" if file.head.startswith("\ufeff") else ""
        lines = io.StringIO(file.head.removeprefix(mark), newline="").readlines()[
            : 5 * _SAMPLE_ROWS
        ]
        separator = settings.separator or max(
            _SEPARATORS, key=lambda each: _fit(lines, each, expected)
        )

        rows, line_ends = _sample(lines, separator)
        heading = find_heading(rows, settings, expected, str(file.path))
        for row in filter(any, rows[: heading.n_rows - heading.has_header][:1]):
            log.info(
                f"{file.path}: {separator.join(row)[:40]!r} is taken for a title, and skipped."
            )
        return cls(file, separator, heading, mark + "".join(lines[: line_ends[heading.n_rows]]))

    def read(self) -> Iterator[list[pa.Array]]:
        if self.file.is_all_in_head and not self.file.head.removeprefix(self.preamble).strip():
            return  # There are no rows, which both parsers would take for a fault.
        with self.file.stream(self.preamble) as stream:
            yield from self._read_spaced(stream) if self.separator == SPACES else self._read(stream)

    def _read(self, stream: pa.NativeFile) -> Iterator[list[pa.Array]]:
        names = [str(i) for i in range(len(self.heading.columns))]
        ragged: list[pyarrow.csv.InvalidRow] = []

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            ragged.append(row)
            return "error" if row.text.strip(f" \t{self.separator}") else "skip"

        try:
            with pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=MAX_ROW_BYTES, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=len(names) != 1,  # In one column, that is an empty cell.
                    invalid_row_handler=skip_if_blank,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            ) as reader:
                for batch in reader:
                    yield [self._decoded(column) for column in batch.columns]
        except pa.ArrowInvalid as error:
            if "Expected" not in str(error):
                raise
            raise self._ragged(ragged[-1].number, ragged[-1].text) from None

    def _read_spaced(self, stream: pa.NativeFile) -> Iterator[list[pa.Array]]:
        width = len(self.heading.columns)
        # A spare column catches a row that is too long, which pandas might take for an index.
        with pd.read_csv(
            stream, sep=r"\s+", names=range(width + 1), dtype=str, na_filter=False, chunksize=2**15
        ) as frames:
            for frame in frames:
                for i, row in frame[(frame[width] != "") | (frame[width - 1] == "")].iterrows():
                    raise self._ragged(int(str(i)) + 1, " ".join(row).strip())
                yield [pa.array(frame[i].tolist(), pa.string()) for i in range(width)]

    def _decoded(self, column: pa.Array) -> pa.Array:
        try:
            text = column.cast(pa.string())
        except pa.ArrowInvalid:
            encoding = self.file.encoding or "cp1252"
            text = pa.array([cell.decode(encoding) for cell in column.to_pylist()])

        # A quote after a space is no quote to the parser, though it is to people.
        if f'{self.separator} "' in self.file.head[:10_000]:
            return pc.replace_substring_regex(text, r'^ +"(.*)" *$', r"\1")
        return text

    def _ragged(self, number: int, text: str) -> HparamError:
        return HparamError(
            f"{self.file.path}: data row {number:,} does not have the {len(self.heading.columns)} "
            f"cells of the others, if {self.separator!r} separates them: {text[:60]!r}. Correct or "
            "remove it, quote a cell that holds the separator, or set read.separator."
        )


def _sample(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and how many lines come before each and after the last."""
    if separator == SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)

    rows, line_ends = [], [0]
    for _, row in zip(range(_SAMPLE_ROWS), reader, strict=False):
        rows.append([cell.strip() for cell in row])
        line_ends.append(reader.line_num)
    return rows, line_ends


def _fit(lines: list[str], separator: str, expected: Collection[str]) -> tuple[bool, float]:
    """A separator fits best if it brings out the expected names, and else if it cuts evenly."""
    rows, _ = _sample(lines, separator)
    width, share = usual_width(rows)
    names = set(map(fold, expected))
    has_names = any(
        names <= set(map(fold, row)) and len(row) >= min(width, max(width - 1, 2))
        for row in rows[:30]
    )
    if width < 2:  # A table may have just one column.
        return has_names, (0.7 if separator == "," else 0)
    return has_names, share * _SEPARATORS[separator]


def _guess_encoding(start: bytes) -> str | None:
    if marked := [encoding for mark, encoding in _MARKS.items() if start.startswith(mark)]:
        return marked[0]
    for offset, encoding in enumerate(("utf-16-be", "utf-16-le")):
        if start[offset:400:2].count(0) > 0.8 * len(start[offset:400:2]):
            return encoding
    if start.isascii():
        return None
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "latin-1" if b"\0" in start else "cp1252"
    return "utf-8"


def _decompressed(path: Path) -> pa.NativeFile:
    with path.open("rb") as file:
        start = file.read(8)
    codec = next((name for mark, name in _COMPRESSIONS.items() if start.startswith(mark)), None)
    return pa.input_stream(path, compression=codec)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise HparamError(
            f"{path} is not all {error.encoding} text. Save it as UTF-8, or name its encoding, "
            "like --set read.encoding=shift_jis."
        ) from None
    except (OSError, pa.ArrowInvalid, pd.errors.ParserError) as error:
        if "straddl" in str(error):
            raise _row_too_long(path) from None
        raise HparamError(f"Cannot read {path}: {str(error).strip()}. Check the file.") from None


def _row_too_long(path: Path) -> HparamError:
    return HparamError(
        f"{path} has a row of over {MAX_ROW_BYTES // 2**20} MiB, the limit for a table. "
        "Check for a quote that is never closed, or save such rows as a numpy array."
    )
