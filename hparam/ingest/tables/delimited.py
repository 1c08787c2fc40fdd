"""Reads delimited text, with any usual separator and line end."""

import csv
import io
import itertools
import logging
from collections.abc import Collection, Iterable, Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, open_csv

from hparam.base.errors import HparamError
from hparam.ingest.tables.heading import HEADING_ROWS, find_heading, fold, usual_width
from hparam.ingest.tables.text import MAX_ROW_BYTES, TextFile, row_too_long
from hparam.ingest.tables.typed import Batch, Reader
from hparam.schema.schema import Dialect
from hparam.settings.sources import ReadSettings

log = logging.getLogger(__name__)

_MIN_COLUMN_BYTES = 2**12
"""Each column of each batch has a fixed cost, so a wide table needs larger batches."""
_QUOTED = r'^ +"(.*)" *$'
_SPACES = " "
_SEPARATORS = {"\t": 2.0, ";": 2.0, "|": 2.0, ",": 1.5, _SPACES: 0.8}
"""The weight of each separator's score. Commas, and spaces even more, also occur inside cells."""


def open_delimited(
    file: TextFile, settings: ReadSettings, expected: Collection[str], trained: Dialect
) -> Reader:
    mark = "\ufeff" if file.head.startswith("\ufeff") else ""
    head = io.StringIO(file.head.removeprefix(mark), newline="")
    lines = list(itertools.islice(head, 5 * HEADING_ROWS))
    candidates = [*_SEPARATORS, trained.separator or ","]
    separator = settings.separator or max(candidates, key=lambda x: _score(lines, x, expected))

    rows, line_ends = _sample(lines, separator)
    heading = find_heading(rows, settings, expected, trained, str(file.path))
    if heading.n_rows > heading.has_header and any(rows[0]):
        log.info(f"{file.path}: {separator.join(rows[0])[:40]!r} is skipped as a title.")
    above_data = mark + "".join(lines[: line_ends[heading.n_rows]])
    parse = _parse_spaced if separator == _SPACES else _parse

    def read() -> Iterator[Batch]:
        with file.stream(above_data) as stream:
            if file.head.removeprefix(above_data).strip():
                yield from parse(stream, file, separator, len(heading.columns))
            elif stream.read(MAX_ROW_BYTES).strip():  # Both parsers refuse a file without rows.
                raise row_too_long(file.path)

    return Reader(
        heading, read, dialect=Dialect(encoding=file.legacy_encoding, separator=separator)
    )


def _parse(stream: pa.NativeFile, file: TextFile, separator: str, width: int) -> Iterator[Batch]:
    names = [str(i) for i in range(width)]
    ragged: list[InvalidRow] = []

    def skip_if_blank(row: InvalidRow) -> str:
        ragged[:] = [row]
        return "error" if row.text.strip(f" \t{separator}") else "skip"

    reading = ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES, column_names=names)
    parsing = ParseOptions(
        delimiter=separator,
        newlines_in_values=True,
        ignore_empty_lines=width != 1,  # In one column, an empty line is an empty cell.
        invalid_row_handler=skip_if_blank,
    )
    as_text = ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        with open_csv(stream, reading, parsing, as_text) as batches:
            for batch in _gathered(batches, width * _MIN_COLUMN_BYTES):
                columns = batch.columns
                if f'{separator} "' in file.head[:10_000]:  # Arrow keeps quotes after a space.
                    columns = [pc.replace_substring_regex(x, _QUOTED, r"\1") for x in columns]
                yield columns
    except pa.ArrowInvalid as error:
        if not (ragged and "Expected" in str(error)):
            raise
        raise _ragged(file, separator, width, ragged[0].number, ragged[0].text) from None


def _gathered(batches: Iterable[pa.RecordBatch], min_bytes: int) -> Iterator[pa.RecordBatch]:
    """Join batches until each but the last has `min_bytes`."""
    waiting, n_bytes = [], 0
    for batch in batches:
        waiting.append(batch)
        n_bytes += batch.get_total_buffer_size()
        if n_bytes >= min_bytes:
            yield pa.concat_batches(waiting)
            waiting, n_bytes = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def _parse_spaced(
    stream: pa.NativeFile, file: TextFile, separator: str, width: int
) -> Iterator[Batch]:
    for _ in file.lines():  # This refuses a long row, which pandas would load.
        pass

    # A spare column catches a row that is too long, which pandas might read as an index.
    with pd.read_csv(
        stream, sep=r"\s+", names=range(width + 1), dtype=str, na_filter=False, chunksize=2**15
    ) as frames:
        for frame in frames:
            ragged = frame[(frame[width] != "") | (frame[width - 1] == "")]
            if len(ragged):
                text = " ".join(ragged.iloc[0]).strip()
                raise _ragged(file, separator, width, ragged.index[0] + 1, text)
            yield [pa.array(frame[i].tolist(), pa.string()) for i in range(width)]


def _ragged(file: TextFile, separator: str, width: int, row: int, text: str) -> HparamError:
    return HparamError(
        f"{file.path}: data row {row:,} does not have the {width} cells of the others, if "
        f"{separator!r} separates them: {text[:60]!r}. Correct or remove it, quote a cell that "
        "holds the separator, or set read.separator."
    )


def _sample(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and how many lines come before each and after the last."""
    if separator == _SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)

    rows, line_ends = [], [0]
    for row in itertools.islice(reader, HEADING_ROWS):
        rows.append([cell.strip() for cell in row])
        line_ends.append(reader.line_num)
    return rows, line_ends


def _score(lines: list[str], separator: str, expected: Collection[str]) -> tuple[bool, float]:
    """Score a separator: first by whether it gives the expected names, then by equal row widths."""
    rows, _ = _sample(lines, separator)
    width, share = usual_width(rows)
    names = set(map(fold, expected))
    has_names = any(
        names <= set(map(fold, row)) and len(row) >= min(width, max(width - 1, 2))
        for row in rows[:30]
    )
    if width < 2:  # A table may have just one column.
        return has_names, (0.7 if separator == "," else 0)
    return has_names, share * _SEPARATORS.get(separator, 2.0)
