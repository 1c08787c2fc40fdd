"""Reads arrays that match row for row in blocks, and pads sparse rows to one length."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing
from hparam.data.manifest import check_row_size, is_numeric
from hparam.data.memmaps import has_npy_header, open_npy
from hparam.data.split import Split
from hparam.ingest.arrays import raw
from hparam.ingest.arrays.values import as_numbers, as_text, is_text
from hparam.ingest.tables.cells import numbers_among
from hparam.schema.schema import Rows
from hparam.settings.sources import ReadSettings

MAX_ENTRIES = 2**14

_MIN_EXPENSIVE_ENTRIES = 256
_MAX_PADDING = 20


def name_among(name: str, names: Collection[str]) -> str | None:
    """Return the name under which an array is stored. `main_data` may be there as `main`."""
    return next((each for each in (name, name.removesuffix("_data")) if each in names), None)


def in_blocks(arrays: Mapping[str, Any], source: str) -> Iterator[Rows]:
    """Check and read anything that has a shape and a dtype, and is sliced like an array."""
    for name, array in arrays.items():
        is_readable = is_numeric(array.dtype) or is_text(array) or array.dtype.kind in "Mm"
        if not is_readable or not array.shape or math.prod(array.shape[1:]) == 0:
            raise HparamError(
                f"{source}: {name!r} has {array.dtype} values of shape {array.shape}, but only "
                "rows of real numbers can be used. Convert it, or name it in prepare.drop."
            )
        check_row_size(array.shape[1:], f"{source}: {name!r}")

    lengths = {name: array.shape[0] for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        counts = listing(f"{name} has {n_rows:,}" for name, n_rows in lengths.items())
        raise HparamError(
            f"{source}: the arrays must match row for row, but their lengths differ: {counts}. "
            "Save each with one row per example on its first axis, or name it in prepare.drop."
        )
    return Split(arrays, {}, range(min(lengths.values()))).blocks()


@dataclass(frozen=True, slots=True)
class Part:
    """Arrays that match row for row: one file, one shard, or arrays in memory.

    Its files are open only while they are read, because there may be thousands of parts.
    """

    source: str
    names: list[str]
    _read: Callable[[list[str]], Iterator[Rows]]
    files: Mapping[str, Path] = field(default_factory=dict)
    """Each array's file, if they are `.npy` or raw files."""
    reading: ReadSettings = field(default_factory=ReadSettings)
    """What describes the raw ones."""
    sparse: Mapping[str, str] = field(default_factory=dict)
    """The array of values for each array of ids, as the format or `read.sparse` pairs them."""
    keys: Sequence[str] = ()
    """Arrays that only identify rows, such as svmlight's qid. Used only if a setting names them."""
    missing: list[str] = field(default_factory=list)
    """The numbers and texts that `read.missing` lists, in lower case."""

    @classmethod
    def of_arrays(cls, source: str, arrays: Rows) -> Self:
        return cls(source, [*arrays], lambda used: in_blocks({n: arrays[n] for n in used}, source))

    @classmethod
    def of_files(cls, files: Mapping[str, Path], settings: ReadSettings | None = None) -> Self:
        def read(names: list[str]) -> Iterator[Rows]:
            arrays = {name: _mapped(files[name], name, reading) for name in names}
            if any(raw.has_shape(files[name], reading.shapes) for name in names):
                raw.require_same_length({files[name]: x for name, x in arrays.items()})
            return in_blocks(arrays, source)

        source, reading = listing(files.values(), limit=2), settings or ReadSettings()
        return cls(source, list(files), read, files, reading)

    def place(self, name: str) -> str:
        return str(self.files.get(self.own_name(name), self.source))

    def can_stay(self, names: Iterable[str]) -> bool:
        """Return whether these arrays' files hold just what is read, and can be used in place."""
        if numbers_among(self.missing) or not self.files:
            return False
        files = {own: self.files[own] for own in map(self.own_name, names)}
        if any(file.suffix == ".npy" and not has_npy_header(file) for file in files.values()):
            return False  # In a data set, it would be taken for a damaged file.
        arrays = (_mapped(file, name, self.reading) for name, file in files.items())
        return all(is_numeric(array.dtype) and len(array) for array in arrays)

    def holds_dates(self, name: str) -> bool:
        """Return whether an array has one `datetime64` for each row."""
        first = next(self._read([name]), None)
        return first is not None and first[name].dtype.kind == "M" and first[name][0].size == 1

    def own_name(self, name: str) -> str:
        if own := name_among(name, self.names):
            return own
        raise HparamError(
            f"{self.source} has no array {name!r}, only {listing(self.names)}. Add it."
        )

    def blocks(
        self, shapes: Mapping[str, tuple[int, ...] | None], labels: Collection[str] = ()
    ) -> Iterator[Rows]:
        """Yield the named arrays' rows in order. Each must have its row shape, if that is given.

        Missing numbers are NaN, and times are seconds. Only the arrays in `labels` may hold text.
        """
        own = {name: self.own_name(name) for name in shapes}
        if not own:
            return
        for rows in self._read(list(own.values())):
            for name, shape in shapes.items():
                if shape not in (None, found := rows[own[name]].shape[1:]):
                    raise HparamError(
                        f"{self.place(name)}: {name!r} has rows of shape {list(found)}, but "
                        f"{list(shape or ())} is expected. Check that it is the right array."
                    )
            yield {name: self._converted(name, rows[own[name]], labels) for name in shapes}

    def _converted(self, name: str, values: NDArray[Any], labels: Collection[str]) -> NDArray[Any]:
        if not is_text(values):
            is_sparse = name in (*self.sparse, *self.sparse.values())
            return as_numbers(values, () if is_sparse else numbers_among(self.missing))

        place = f"{self.place(name)}: {name!r}"
        if name not in labels:
            raise HparamError(
                f"{place} has {values.dtype} values, but only rows of real numbers can be inputs. "
                "Convert it, name it in prepare.drop, or give categories in a table."
            )
        text = as_text(values, place)
        return np.where(np.isin(np.strings.lower(text), self.missing), "", text)


def _mapped(path: Path, name: str, settings: ReadSettings) -> NDArray[Any]:
    is_raw = raw.has_shape(path, settings.shapes) and not has_npy_header(path)
    return raw.read(path, name, settings) if is_raw else open_npy(path)


def padded(flat: NDArray[Any], lengths: NDArray[Any], source: object) -> NDArray[Any]:
    """Turn sparse rows' entries, joined end to end, into (rows, longest), padded with zeros."""
    longest = int(lengths.max(initial=1))
    if longest > MAX_ENTRIES:
        raise HparamError(
            f"{source} has a sparse row of {longest:,} entries, but the limit is {MAX_ENTRIES:,}. "
            "Keep each row's largest values."
        )
    rows = np.zeros((len(lengths), longest), flat.dtype)
    rows[np.arange(longest) < lengths[:, None]] = flat
    return rows


@dataclass(slots=True)
class RowLengths:
    """Finds a row so much longer than the others that padding them to its length is expensive."""

    _n_rows: int = 0
    _n_entries: int = 0
    _longest: int = 0
    _place: str = ""

    def add(self, values: NDArray[Any], source: str, first_row: int) -> None:
        lengths = np.count_nonzero(values.reshape(len(values), -1), axis=1)
        self._n_rows += len(lengths)
        self._n_entries += int(lengths.sum())
        if lengths.max() > self._longest:
            self._longest = int(lengths.max())
            self._place = f"{source}: row {first_row + lengths.argmax():,} (counting from 0)"

    def warnings(self) -> Iterator[str]:
        usual = (self._n_entries - self._longest) / max(self._n_rows - 1, 1)
        if self._longest > max(_MAX_PADDING * usual, _MIN_EXPENSIVE_ENTRIES):
            yield (
                f"{self._place} has {self._longest:,} entries, and the others {usual:,.0f} on "
                "average. Every row is padded to the longest, which costs space and time. Keep "
                "only the largest values of long rows."
            )
