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
from hparam.schema.schema import Rows, Windows, n_rows_in

log = logging.getLogger(__name__)

GROUP, SERIES, TIME, LOT = _KEYS = " group", " series", " time", " lot"
"""The extra arrays of a keyed block. A lot is a hash of all the cells in a table's row."""

Request = TypeVar("Request", bound=TableRequest | ArrayRequest)


@dataclass(slots=True)
class SourceKeys:
    """Takes the keys out of one source's blocks as they pass."""

    source: str
    rows_per_file: list[int] = field(default_factory=list)
    _blocks: dict[str, list[NDArray[Any]]] = field(default_factory=dict)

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

    def get(self, key: str) -> NDArray[Any] | None:
        return np.concatenate(self._blocks[key]) if key in self._blocks else None


def with_keys(request: Request, windows: Windows | None, groups: Sequence[str] = ()) -> Request:
    """Return a request with the keys of a step if there are `windows`, and else with `groups`.

    A step has `SERIES`, a hash of its series' name, if there is a group, and `TIME` if it has one.
    """
    if windows is None:
        return with_groups(request, groups)
    if isinstance(request, TableRequest):
        request = _for_steps(request, windows)

    names, time = windows.groups, str(windows.time)
    request = _with_key(
        request,
        SERIES,
        names,
        lambda chunk: _joined(_names_in_cells(chunk[name]) for name in names),
        lambda rows, part: _joined(_names_in_array(_step_key(rows, x, part)) for x in names),
    )
    return _with_key(
        request,
        TIME,
        [time] if windows.time else [],
        lambda chunk: read_times(chunk[time]),
        lambda rows, part: _step_key(rows, time, part).astype(np.float64),
    )


def with_groups(request: Request, names: Sequence[str]) -> Request:
    """Return a request whose blocks also have `GROUP`, a hash of these columns or arrays."""
    return _with_key(
        request,
        GROUP,
        names,
        lambda chunk: _combined(names, (_id_keys(chunk[name]) for name in names)),
        lambda rows, _: _combined(names, (_array_keys(_row_key(rows, name)) for name in names)),
    )


def with_times(request: Request, name: str | None) -> Request:
    """Return a request whose blocks also have `TIME`, if a column or array is named."""
    if not name:
        return request
    return _with_key(
        request, TIME, [name], lambda x: read_times(x[name]), lambda rows, _: _row_key(rows, name)
    )


def with_lots(request: TableRequest, columns: Sequence[str]) -> TableRequest:
    """Return a request whose blocks also have `LOT`.

    It depends on the cells' values alone, and not on their notation or on which are inputs.
    """

    def encode(chunk: Chunk) -> Rows:
        lots = _combined(columns, (_value_keys(chunk[name]) for name in columns))
        return {**request.encode(chunk), LOT: lots}

    return replace(request, columns=[*dict.fromkeys([*request.columns, *columns])], encode=encode)


def _with_key(
    request: Request,
    key: str,
    names: Sequence[str],
    of_chunk: Callable[[Chunk], NDArray[Any]],
    of_block: Callable[[Rows, Part], NDArray[Any]],
) -> Request:
    """Return a request that also reads `names`, if there are any, and makes the `key` of them."""
    if not names:
        return request
    if isinstance(request, TableRequest):
        encode_chunk = request.encode
        return replace(
            request,
            columns=list(dict.fromkeys([*request.columns, *names])),
            encode=lambda chunk: {**encode_chunk(chunk), key: of_chunk(chunk)},
        )

    shapes, encode_block = request.shapes, request.encode

    def encode(rows: Rows, part: Part, first_row: int) -> Rows:
        own = encode_block({name: rows[name] for name in shapes}, part, first_row)
        return {**own, key: of_block(rows, part)}

    labels = request.labels if key == TIME else [*request.labels, *names]  # A name may be text.
    return replace(request, shapes={**dict.fromkeys(names), **shapes}, encode=encode, labels=labels)


def _row_key(rows: Rows, name: str) -> NDArray[Any]:
    if rows[name][0].size != 1:
        raise HparamError(f"To split by {name!r}, it needs one value per row.")
    return rows[name].ravel().copy()


def _combined(names: Iterable[str], by_column: Iterable[Keys]) -> Keys:
    """Hash rows from their cells' hashes, whatever the order of the columns."""
    total: Any = np.uint64(0)
    for name, keys in zip(names, by_column, strict=True):
        total = total + mixed(keys ^ text_key(name.casefold()))
    return mixed(total)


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


def _array_keys(values: NDArray[Any]) -> Keys:
    return _text_keys(pa.array(values)) if is_text(values) else _number_keys(values)


def _number_keys(numbers: NDArray[Any]) -> Keys:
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


def _names_in_array(values: NDArray[Any]) -> Keys:
    distinct, which = np.unique(values, return_inverse=True)
    names = [f"{x:.17g}" if isinstance(x, float) else str(x) for x in distinct.tolist()]
    return np.array([text_key(name) for name in names])[which]


def _joined(names: Iterable[Keys]) -> Keys:
    return functools.reduce(lambda keys, more: mixed(keys) + more, names)


def _for_steps(request: TableRequest, windows: Windows) -> TableRequest:
    """Leave out blank rows. Where only their order places the steps, warn that later ones move."""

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


def _step_key(block: Rows, name: str, part: Part) -> NDArray[Any]:
    values = block[name]
    if values[0].size != 1 or (values.dtype.kind == "f" and not np.isfinite(values).all()):
        raise HparamError(f"{part.place(name)}: {name!r} needs one number for each step, not NaN.")
    return values.ravel()
