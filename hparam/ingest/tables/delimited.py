"""Reads delimited text, with any usual separator and line end."""

import csv
import io
import itertools
import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hparam.base.errors import HparamError
from hparam.ingest.tables.heading import HEADING_ROWS, Heading, find_heading, fold, usual_width
from hparam.ingest.tables.text import MAX_ROW_BYTES, TextFile, row_too_long
from hparam.schema.schema import Dialect
from hparam.settings.sources import ReadSettings

log = logging.getLogger(__name__)

_SPACES = " "
_SEPARATORS = {"\t": 2.0, ";": 2.0, "|": 2.0, ",": 1.5, _SPACES: 0.8}
"""How much an even cut proves. Commas, and spaces above all, also occur inside cells."""


@dataclass(frozen=True, slots=True)
class Delimited:
    file: TextFile
    separator: str
    heading: Heading
    preamble: str
    """All that comes before the first row of data."""

    @classmethod
    def open(
        cls, file: TextFile, settings: ReadSettings, expected: Collection[str], trained: Dialect
    ) -> Self:
        mark = "\ufeff" if file.head.startswith("\ufeff") else ""
        head = io.StringIO(file.head.removeprefix(mark), newline="")
        lines = list(itertools.islice(head, 5 * HEADING_ROWS))
        candidates = [*_SEPARATORS, trained.separator or ","]
        separator = settings.separator or max(candidates, key=lambda x: _fit(lines, x, expected))

        rows, line_ends = _sample(lines, separator)
        heading = find_heading(rows, settings, expected, trained, str(file.path))
        if any(title := next(iter(rows[: heading.n_rows - heading.has_header]), [])):
            log.info(f"{file.path}: {separator.join(title)[:40]!r} is skipped as a title.")
        return cls(file, separator, heading, mark + "".join(lines[: line_ends[heading.n_rows]]))

    def read(self) -> Iterator[list[pa.Array]]:
        with self.file.stream(self.preamble) as stream:
            if self.file.head.removeprefix(self.preamble).strip():
                yield from (self._read_spaced if self.separator == _SPACES else self._read)(stream)
            elif stream.read(MAX_ROW_BYTES).strip():  # Both parsers refuse a file without rows.
                raise row_too_long(self.file.path)

    def _read(self, stream: pa.NativeFile) -> Iterator[list[pa.Array]]:
        names = [str(i) for i in range(len(self.heading.columns))]
        ragged: list[pyarrow.csv.InvalidRow] = []

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            ragged[:] = [row]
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
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ) as reader:
                for batch in reader:
                    yield [self._unquoted(column) for column in batch.columns]
        except pa.ArrowInvalid as error:
            if not (ragged and "Expected" in str(error)):
                raise
            raise self._ragged(ragged[0].number, ragged[0].text) from None

    def _read_spaced(self, stream: pa.NativeFile) -> Iterator[list[pa.Array]]:
        width = len(self.heading.columns)
        # A spare column catches a row that is too long, which pandas might take for an index.
        with pd.read_csv(
            stream, sep=r"\s+", names=range(width + 1), dtype=str, na_filter=False, chunksize=2**15
        ) as frames:
            for frame in frames:
                ragged = frame[(frame[width] != "") | (frame[width - 1] == "")]
                if len(ragged):
                    raise self._ragged(ragged.index[0] + 1, " ".join(ragged.iloc[0]).strip())
                yield [pa.array(frame[i].tolist(), pa.string()) for i in range(width)]

    def _unquoted(self, text: pa.Array) -> pa.Array:
        """Remove quotes that follow a space, which the parser takes for part of the cell."""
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
    if separator == _SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)

    rows, line_ends = [], [0]
    for row in itertools.islice(reader, HEADING_ROWS):
        rows.append([cell.strip() for cell in row])
        line_ends.append(reader.line_num)
    return rows, line_ends


def _fit(lines: list[str], separator: str, expected: Collection[str]) -> tuple[bool, float]:
    """Rate a separator: first by whether it brings out the expected names, then by even cuts."""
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
