"""Reads the keys that place a row in a split or in a series: its group, time and lot."""

import functools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.data.keys import Keys, mixed, text_key
from hparam.ingest.arrays.part import Part
from hparam.ingest.arrays.values import is_text
from hparam.ingest.rows import ArrayRequest, NewRows, TableRequest
from hparam.ingest.tables import parsing
from hparam.ingest.tables.cells import Cells, composed
from hparam.ingest.tables.table import Chunk, read_times
from hparam.schema.schema import SERIES_NAME, Rows, Windows, n_rows_in
from hparam.schema.windows import joined_names

log = logging.getLogger(__name__)

GROUP, SERIES, TIME, LOT = _KEYS = " group", " series", " time", " lot"
"""The extra arrays of a keyed block. A lot is a hash of all the cells in a table's row."""

Values = NDArray[Any]
Request = TypeVar("Request", bound=TableRequest | ArrayRequest)


@dataclass(slots=True)
class SourceKeys:
    """Takes the keys out of one source's blocks as they pass."""

    source: str
    rows_per_file: list[int] = field(default_factory=list)
    _blocks: dict[str, list[Values]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: NewRows) -> Self:
        """Read a source for its keys alone."""
        keys = cls(rows.source)
        deque(keys.without_keys(rows.files), maxlen=0)
        return keys

    def without_keys(self, files: Iterable[Iterable[Rows]]) -> Iterator[Rows]:
        for blocks in files:
            self.rows_per_file.append(0)
            for rows in blocks:
                self.rows_per_file[-1] += n_rows_in(rows)
                for key in rows.keys() & _KEYS:
                    self._blocks.setdefault(key, []).append(rows[key])
                yield {name: x for name, x in rows.items() if name not in _KEYS}

    def get(self, key: str) -> Values | None:
        return np.concatenate(self._blocks[key]) if key in self._blocks else None


def with_keys(request: Request, windows: Windows | None, groups: Sequence[str] = ()) -> Request:
    """Return a request with the keys of a step if there are `windows`, and else with `groups`.

    A step has `SERIES`, a hash of its series' name, if there is a group, and `TIME` if it has one.
    """
    if windows is None:
        return with_groups(request, groups)

    request = _for_steps(request, windows)
    request = _with_key(request, SERIES, windows.groups, _names_in_cells, _names_in_array, _joined)
    times = [windows.time] if windows.time else []
    return _with_key(request, TIME, times, read_times, _step_values, _joined)


def with_groups(request: Request, names: Sequence[str]) -> Request:
    """Return a request whose blocks also have `GROUP`, a hash of these columns or arrays."""
    return _with_key(request, GROUP, names, _id_keys, _array_keys, _combined)


def with_times(request: Request, name: str | None) -> Request:
    """Return a request whose blocks also have `TIME`, if a column or array is named."""
    return _with_key(request, TIME, [name] if name else [], read_times, _row_values, _joined)


def with_names(request: Request, groups: Sequence[str]) -> Request:
    """Return a request whose blocks also have `SERIES_NAME`, if there are groups."""
    return _with_key(
        request,
        SERIES_NAME,
        groups,
        lambda cells: np.asarray(cells.text, object),
        lambda block, place: _step_values(block, place).astype(str).astype(object),
        lambda columns: joined_names([names for _, names in columns]),
    )


def with_lots(request: TableRequest, columns: Sequence[str]) -> TableRequest:
    """Return a request whose blocks also have `LOT`.

    It depends on the cells' values alone, and not on their notation or on which are inputs.
    """
    return _with_key(request, LOT, columns, _value_keys, _array_keys, _combined)


def _with_key(
    request: Request,
    key: str,
    names: Sequence[str],
    of_cells: Callable[[Cells], Values],
    of_array: Callable[[Values, str], Values],
    combine: Callable[[Iterable[tuple[str, Values]]], Values],
) -> Request:
    """Return a request that also reads `names`, if there are any, and combines them into `key`.

    `of_array` gets an array's block, and its place for messages.
    """
    if not names:
        return request

    if isinstance(request, TableRequest):

        def encode_chunk(chunk: Chunk) -> Rows:
            return {**request.encode(chunk), key: combine((x, of_cells(chunk[x])) for x in names)}

        columns = list(dict.fromkeys([*request.columns, *names]))
        return replace(request, columns=columns, encode=encode_chunk)

    def encode(rows: Rows, part: Part, first_row: int) -> Rows:
        own = request.encode({name: rows[name] for name in request.shapes}, part, first_row)
        found = ((name, of_array(rows[name], f"{part.place(name)}: {name!r}")) for name in names)
        return {**own, key: combine(found)}

    labels = request.labels if key == TIME else [*request.labels, *names]  # A name may be text.
    shapes = {**dict.fromkeys(names), **request.shapes}
    return replace(request, shapes=shapes, encode=encode, labels=labels)


def _row_values(values: Values, place: str) -> Values:
    if values[0].size != 1:
        raise HparamError(f"{place} needs one value per row, to split or order the rows by it.")
    return values.ravel().copy()


def _combined(columns: Iterable[tuple[str, Keys]]) -> Keys:
    """Hash rows from their cells' hashes, whatever the order of the columns."""
    named = (mixed(keys ^ text_key(name.casefold())) for name, keys in columns)
    return mixed(functools.reduce(np.add, named))


def _joined(columns: Iterable[tuple[str, Values]]) -> Values:
    """Hash rows from their cells' hashes, in the columns' order. One column stays as it is."""
    return functools.reduce(lambda keys, more: mixed(keys) + more, (x for _, x in columns))


def _value_keys(cells: Cells) -> Keys:
    """Hash each cell's number, date, boolean or text. A missing cell's hash is 0."""
    with np.errstate(over="ignore"):  # Formats keep different numbers of digits.
        keys = _number_keys(cells.parsed.astype(np.float32))
    if not keys.all() and (is_word := (keys == 0) & ~cells.is_missing).any():
        words, which = cells.only(is_word).unique()
        keys[is_word] = _word_keys(words)[which]
    return keys


def _word_keys(words: Cells) -> Keys:
    keys = _number_keys(words.booleans.astype(np.float32))
    if parsing.look_like_dates(words.text).any():
        keys |= _number_keys(parsing.parse_dates(words.text, words.format.date_order))
    return np.where(keys == 0, _text_keys(words.text), keys)


def _id_keys(cells: Cells) -> Keys:
    """Hash each cell. A spreadsheet writes the id 7 as 7.0 once its column has an empty cell."""
    return _text_keys(pc.replace_substring_regex(cells.text, r"^(\d+)\.0+$", r"\1"))


def _array_keys(block: Values, place: str) -> Keys:
    values = _row_values(block, place)
    return _text_keys(pa.array(values)) if is_text(values) else _number_keys(values)


def _number_keys(numbers: Values) -> Keys:
    bits = (numbers.astype(np.float64) + 0).view(np.uint64)
    return np.where(np.isnan(numbers), np.uint64(0), ~bits)


def _text_keys(text: pa.Array) -> Keys:
    return pd.util.hash_array(np.asarray(pc.utf8_normalize(text, "NFC"), dtype=object))


# The steps of series.


def _names_in_cells(cells: Cells) -> Keys:
    """Hash each cell. Any text is a name, even one such as NA that would mark a missing value."""
    distinct, which = cells.unique()
    names = [composed(text) for text in distinct.text.to_pylist()]
    if "" in names:
        cells.refuse(which == names.index(""), "Each step needs the name of its series.")
    return np.array([text_key(name) for name in names])[which]


def _names_in_array(block: Values, place: str) -> Keys:
    distinct, which = np.unique(_step_values(block, place), return_inverse=True)
    names = [f"{x:.17g}" if isinstance(x, float) else str(x) for x in distinct.tolist()]
    return np.array([text_key(name) for name in names])[which]


def _for_steps(request: Request, windows: Windows) -> Request:
    """Leave out blank rows. Where only their order places the steps, warn that later ones move."""
    if not isinstance(request, TableRequest):
        return request

    def encode(chunk: Chunk) -> Rows:
        cells = next(iter(chunk.values()))
        if not windows.keys and len(before := cells.rows[:-1][np.diff(cells.rows) > 1]):
            log.warning(
                f"{cells.source}: data row {before[0] + 1:,} is blank and is left out, so later "
                "steps move up. If it is a step with no values, write NA in it."
            )
        return request.encode(chunk)

    role = request.role + (", or a step's group or time" if windows.keys else "")
    return replace(request, role=role, encode=encode, keep_blank_rows=False)


def _step_values(block: Values, place: str) -> Values:
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        raise HparamError(f"{place} needs one number for each step, not NaN.")
    return _row_values(block, place)
