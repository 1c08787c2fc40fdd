"""One table, whatever its format: named columns, and passes over its rows in chunks."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hparam.core.data_settings import ReadSettings
from hparam.core.errors import HparamError, suggestion
from hparam.data.tables import typed
from hparam.data.tables.cells import Cells
from hparam.data.tables.heading import Heading, fold
from hparam.data.tables.spelling import Spelling
from hparam.data.tables.text import Delimited, TextFile

MAX_COLUMNS = 20_000

Chunk = dict[str, Cells]


@dataclass(frozen=True, slots=True)
class Table:
    source: str
    columns: list[str]
    """A column without a name, such as a saved index, is called ''."""
    has_header: bool
    spelling: Spelling
    _read: typed.Read

    def with_columns(self, names: Iterable[str], role: str) -> Self:
        """Require these columns, and rename to them any that differ only in case or spacing."""
        columns, names = list(self.columns), list(names)
        present, wanted = set(columns), set(names)
        for name in (name for name in names if name not in present):
            alike = [
                i for i, own in enumerate(columns) if fold(own) == fold(name) and own not in wanted
            ]
            if len(alike) != 1:
                raise HparamError(
                    f"{self.source} has no column {name!r} ({role}). {self._cure(name)}"
                )
            columns[alike[0]] = name
        return replace(self, columns=columns)

    def _cure(self, name: str) -> str:
        if not self.has_header and self.columns[0] == "column_1":
            return (
                f"It has no header, so its columns are called column_1 to {self.columns[-1]}. "
                "Use those names, or give others with --set read.names=[a,b,...]. If its first "
                "row is a header after all, add --set read.header=true."
            )
        if len(self.columns) == 1:
            return f"Its only column is {self.columns[0][:60]!r}. Check it, or set read.separator."
        return suggestion(name, filter(None, self.columns))

    def chunks(self, *, keep_blank_rows: bool = False) -> Iterator[Chunk]:
        next_row = 1
        for arrays in _one_ahead(iter(self._read())):
            rows = np.arange(next_row, next_row + len(arrays[0]))
            next_row += len(rows)

            cells = [
                Cells(array, self.spelling, self.source, name, rows)
                for name, array in zip(self.columns, arrays, strict=True)
            ]
            if not keep_blank_rows:
                cells = _without_blank_rows(cells)
            if len(cells[0].rows):
                yield {each.column: each for each in cells}


def open_table(
    source: Path | pd.DataFrame, settings: ReadSettings, expected: Collection[str] = ()
) -> Table:
    """A file's first bytes, not its name, tell its format. `expected` helps to find its header."""
    separator = None
    if isinstance(source, pd.DataFrame):
        name, (heading, read) = "The DataFrame", typed.open_frame(source)
    else:
        name, (heading, read, separator) = str(source), _open_file(source, settings, expected)

    columns = _checked_names(heading, name)
    spelling = Spelling.infer(next(iter(read()), []), settings, separator)
    return Table(name, columns, heading.has_header, spelling, read)


def _open_file(
    path: Path, settings: ReadSettings, expected: Collection[str]
) -> tuple[Heading, typed.Read, str | None]:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise HparamError(f"{path} {cause}. Give the path of a table.")
    with path.open("rb") as file:
        magic = file.read(4)

    if magic == b"PAR1":
        return *typed.open_parquet(path), None
    if magic == b"PK\x03\x04":
        return *typed.open_workbook(path, settings, expected), None
    if magic == b"\xd0\xcf\x11\xe0":
        raise HparamError(
            f"{path} is an old or encrypted Excel file. Save it as plain xlsx or CSV."
        )

    text = TextFile.open(path, settings.encoding)
    if re.match(r'\ufeff?\s*(\[\s*)?\{\s*"', text.head):
        return *typed.open_json(text), None
    delimited = Delimited.open(text, settings, expected)
    return delimited.heading, delimited.read, delimited.separator


def _checked_names(heading: Heading, source: str) -> list[str]:
    # pandas gives these names to an index that has been through a file.
    names = [re.sub(r"^(Unnamed: \d+|__index_level_\d+__)$", "", name) for name in heading.columns]
    if not 0 < len(names) <= MAX_COLUMNS:
        raise HparamError(
            f"{source} has {len(names):,} columns, but a table has from 1 to {MAX_COLUMNS:,}. "
            "Save wider rows as a numpy array."
        )
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise HparamError(
                f"{source} has two columns named {name!r}. Give each a name of its own, or add "
                "--set read.header=false if its first row is data."
            )
    return names


def _without_blank_rows(cells: list[Cells]) -> list[Cells]:
    is_blank = np.ones(len(cells[0].rows), dtype=bool)
    for each in cells:
        is_text = pa.types.is_string(each.values.type)
        is_blank &= np.asarray(pc.equal(each.text, "") if is_text else each.values.is_null())
        if not is_blank.any():
            return cells
    return [each.only(~is_blank) for each in cells]


def _one_ahead(chunks: Iterator[list[pa.Array]]) -> Iterator[list[pa.Array]]:
    """Parse the next chunk on another core, while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk
