"""Opens a table of any format, and reads its named columns in chunks of rows."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
from numpy.typing import NDArray

from hparam.base.errors import HparamError, setting, suggestion
from hparam.ingest.tables import typed, value_formats
from hparam.ingest.tables.cells import Cells
from hparam.ingest.tables.delimited import open_delimited
from hparam.ingest.tables.heading import fold
from hparam.ingest.tables.parsing import Flags, look_like_dates
from hparam.ingest.tables.text import TextFile, explaining_errors, opened
from hparam.ingest.tables.typed import Batch, Reader, Unreadable
from hparam.ingest.tables.value_formats import FirstRows, ValueFormat
from hparam.ingest.tables.workbook import open_workbook
from hparam.schema.schema import ColumnFormat, Dialect
from hparam.settings.sources import ReadSettings

MAX_COLUMNS = 20_000

_MIN_DISTINCT = 8  # With fewer distinct values, a cell may equal the sum by chance.
_SAMPLED_ROWS = 256  # Of each chunk, to count distinct values.
_JSON = re.compile(r'\ufeff?((//|#|```).*\n){0,9}\s*(\[\s*)?\{\s*"')  # Even below comments.

Chunk = dict[str, Cells]


@dataclass(frozen=True, slots=True)
class Table:
    source: str
    columns: list[str]
    """A column without a name, such as a saved index, is called ''."""
    formats: list[ValueFormat]
    reader: Reader
    partition: Mapping[str, str | None]
    """The last columns, whose values come from folders such as `region=north`."""

    def with_columns(self, names: Iterable[str], role: str) -> Self:
        """Require these columns, and rename to them any that differ only in case or spacing."""
        columns, names = list(self.columns), list(names)
        present, wanted = set(columns), set(names)
        for name in (name for name in names if name not in present):
            alike = [x for x in columns if fold(x) == fold(name) and x not in wanted]
            if len(alike) != 1:
                raise HparamError(
                    f"{self.source} has no column {name!r} ({role}). {self._hint(name)}"
                )
            columns[columns.index(alike[0])] = name
        return replace(self, columns=columns)

    def _hint(self, name: str) -> str:
        if not self.reader.heading.has_header and self.columns[0] == "column_1":
            return (
                f"It has no header, so its columns are called column_1 to {self.columns[-1]}. Use "
                f"those names, or give others with {setting('read.names', ['a', 'b', '...'])}. If "
                f"its first row is a header after all, add {setting('read.header', True)}."
            )
        if len(self.columns) == 1:
            key = "separator" if self.reader.dialect.separator else "sheet, for a workbook"
            return f"Its only column is {self.columns[0][:60]!r}. Check it, or set read.{key}."
        return suggestion(name, filter(None, self.columns))

    def dialect(self, formats: Mapping[str, ColumnFormat], targets: Iterable[str] = ()) -> Dialect:
        """Describe how this table is written, for reading later ones."""
        found: dict[str, object] = {
            "decimal": self.formats[0].decimal,
            "date_order": self.formats[0].date_order,
            "columns": {name: each for name, each in formats.items() if each != ColumnFormat()},
        }
        if not self.reader.heading.has_header:
            found |= {"names": self.reader.heading.columns, "targets": list(targets)}
        return self.reader.dialect.model_copy(update=found)

    def chunks(
        self, names: Collection[str] | None = None, *, keep_blank_rows: bool = False
    ) -> Iterator[Chunk]:
        """Yield the named columns, or else all of them, some rows at a time."""
        wanted = set(self.columns if names is None else names)
        folder_values = pa.array(self.partition.values(), pa.string())
        next_row = 1
        for batch in _prefetched(iter(self.reader.read())):
            for name, values in zip(self.columns, batch, strict=False):
                if isinstance(values, Unreadable) and name in wanted:
                    raise HparamError(f"{self.source}: column {name!r} {values.fault}.")

            readable = [values for values in batch if not isinstance(values, Unreadable)]
            rows = np.arange(next_row, next_row + len(readable[0]))
            next_row += len(rows)
            folders = [pa.repeat(value, len(rows)) for value in folder_values]
            columns = zip(self.columns, self.formats, [*batch, *folders], strict=True)
            chunk = {n: Cells(x, own, self.source, n, rows) for n, own, x in columns if n in wanted}

            is_kept = np.ones(len(rows), bool) if keep_blank_rows else ~_are_blank(readable)
            if is_kept.any():
                yield chunk if is_kept.all() else {n: x.only(is_kept) for n, x in chunk.items()}


def read_times(cells: Cells) -> NDArray[np.float64]:
    """Return the numbers of the column that `prepare.time` names, or its dates as seconds."""
    cells.refuse(cells.is_missing, "Each row needs its time.")
    return cells.read("date" if times_are_dates(cells) else "number")


def times_are_dates(cells: Cells) -> bool:
    """Where training had dates, later numbers are dates too, as spreadsheets write them."""
    return cells.format.times_are_dates or look_like_dates(cells.text[:1])[0]


def open_table(
    source: Path | pd.DataFrame,
    settings: ReadSettings,
    expected: Collection[str] = (),
    trained: Dialect | None = None,
) -> Table:
    """Open a table. A file's format is detected from its first bytes, not its name.

    `expected` are columns that it should have, which helps to find its header. `trained` is given
    for every table but the first of a new data set, and describes that one.
    """
    dialect = trained or Dialect()
    if isinstance(source, pd.DataFrame):
        place, reader = "The DataFrame", typed.open_frame(source)
    else:
        place, reader = str(source), _open_file(source, settings, expected, dialect)

    columns = _checked_names(reader.heading.columns, place)
    partition = _partition(source, columns) if isinstance(source, Path) else {}
    first = next(iter(reader.read()), [pa.nulls(0)] * len(columns))
    starts = [
        FirstRows(pa.nulls(0) if isinstance(values, Unreadable) else values, settings.missing_texts)
        for values in [*first, *(pa.array([x], pa.string()) for x in partition.values())]
    ]
    dates = [i for i, name in enumerate(columns) if not name and starts[i].are_dates]
    if dates and typed.DATE_INDEX not in columns:
        columns[dates[0]] = typed.DATE_INDEX
        reader = reader._replace(index_columns=[*reader.index_columns, typed.DATE_INDEX])
    columns += partition

    separator = reader.dialect.separator
    decimal = value_formats.choose_decimal(starts, settings, separator, dialect)
    shared = ValueFormat(
        decimal=decimal,
        # Semicolons are the separator in countries that write a thousand as 1.000.
        point_is_ambiguous=decimal is None and separator == ";",
        date_order=value_formats.choose_date_order(starts, settings, dialect),
        missing=settings.missing_texts,
        missing_is_default=settings.missing is None,
    )
    remembered = {fold(name): each for name, each in dialect.columns.items()}
    formats = []
    for name, start, declared in itertools.zip_longest(columns, starts, reader.declared):
        own = start.format(is_text=start.is_text and declared is not None)
        if trained and len(start.text):
            earlier = remembered.get(fold(name), ColumnFormat())
            own = value_formats.as_in_training(own, earlier)
        formats.append(replace(shared, column=own, declared=declared))
    return Table(place, columns, formats, reader, partition)


def refusing_total(chunks: Iterable[Chunk], summed: Collection[str]) -> Iterator[Chunk]:
    """Yield a table's chunks, then refuse it if most `summed` columns end in their own total."""
    totals = dict.fromkeys(summed, 0.0)
    distinct: dict[str, set[float]] = defaultdict(set)
    for chunk in chunks:
        for name in summed:
            numbers = chunk[name].parsed
            with np.errstate(invalid="ignore", over="ignore"):
                totals[name] += float(np.nansum(numbers))
            if len(distinct[name]) < _MIN_DISTINCT:
                distinct[name].update(filter(math.isfinite, numbers[-_SAMPLED_ROWS:].tolist()))
        yield chunk

    last = {n: float(chunk[n].parsed[-1]) for n in distinct if len(distinct[n]) >= _MIN_DISTINCT}
    votes = {
        name: math.isclose(value, totals[name] - value, rel_tol=1e-4)
        for name, value in last.items()
        if math.isfinite(totals[name] + value)
    }
    if sum(votes.values()) > len(votes) / 2:
        source = next(iter(chunk.values())).source
        raise HparamError(f"{source}: the last row is a total of the rows above it. Remove it.")


def _open_file(
    path: Path, settings: ReadSettings, expected: Collection[str], trained: Dialect
) -> Reader:
    with opened(path) as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return typed.open_parquet(path)
    if magic == b"PK\x03\x04":
        return open_workbook(path, settings, expected, trained)

    text = TextFile.open(path, settings.encoding, trained.encoding)
    if _JSON.match(text.head):
        return typed.open_json(text)
    return open_delimited(text, settings, expected, trained)


def _partition(file: Path, columns: list[str]) -> dict[str, str | None]:
    """Return the further columns that folders such as `region=north` give to a file's rows."""
    folders = [name for name in file.parent.parts if re.match("[^=]+=", name)]
    schema = pa.schema({unquote(name.partition("=")[0]): pa.string() for name in folders})
    with explaining_errors(file):
        keys = pyarrow.dataset.HivePartitioning(schema).parse("/".join([*folders, file.name]))
    return {n: x for n, x in pyarrow.dataset.get_partition_keys(keys).items() if n not in columns}


def _checked_names(columns: list[str], source: str) -> list[str]:
    # pandas gives these names to an index that has been through a file.
    names = [re.sub(r"^(Unnamed: \d+|__index_level_\d+__)$", "", name) for name in columns]
    if not 0 < len(names) <= MAX_COLUMNS:
        raise HparamError(
            f"{source} has {len(names):,} columns, but a table has from 1 to {MAX_COLUMNS:,}. "
            "Save wider rows as a numpy array."
        )
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise HparamError(
            f"{source} has two columns named {repeated[0]!r}. Rename one of them, or add "
            f"{setting('read.header', False)} if its first row is data."
        )
    return names


def _are_blank(columns: list[pa.Array]) -> Flags:
    is_blank = np.ones(len(columns[0]), dtype=bool)
    for values in columns:
        if pa.types.is_string(values.type):
            is_blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(values), "").fill_null(True))
        else:
            is_blank &= np.asarray(values.is_null())
        if not is_blank.any():
            break
    return is_blank


def _prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Parse the next batch on another core, while the caller works on this one."""
    fetch: Callable[[], Batch | None] = partial(next, batches, None)
    context = copy_context()  # For the wording of its errors.
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(context.run, fetch)
        while (batch := coming.result()) is not None:
            coming = pool.submit(context.run, fetch)
            yield batch
