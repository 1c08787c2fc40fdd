"""Some arrays that match row for row: one file, one shard, or what the user holds in memory."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hparam.base.errors import HparamError, listing
from hparam.data.manifest import is_numeric, require_modest_rows
from hparam.data.memmaps import open_array
from hparam.data.split import Split
from hparam.schema.schema import Rows


@dataclass(frozen=True, slots=True)
class Part:
    """Its files are open only while they are read, since there may be thousands of parts."""

    source: str
    names: list[str]
    _read: Callable[[list[str]], Iterator[Rows]]
    npy_files: Mapping[str, Path] = field(default_factory=dict)
    """By array, if the arrays can be used in place."""
    sparse: Mapping[str, str] = field(default_factory=dict)
    """The array of values for each array of ids, if the format says which they are."""
    keys: Sequence[str] = ()
    """Arrays that only identify rows, such as svmlight's qid. Used only if a setting names them."""

    @classmethod
    def of_arrays(cls, source: str, arrays: Rows) -> Self:
        return cls(
            source, list(arrays), lambda names: in_blocks({n: arrays[n] for n in names}, source)
        )

    @classmethod
    def of_files(cls, files: Mapping[str, Path]) -> Self:
        def read(names: list[str]) -> Iterator[Rows]:
            return in_blocks({name: open_array(files[name]) for name in names}, source)

        source = listing(files.values(), limit=2)
        return cls(source, list(files), read, files)

    def place(self, name: str) -> str:
        return str(self.npy_files.get(self.own_name(name), self.source))

    def own_name(self, name: str) -> str:
        if own := name_among(name, self.names):
            return own
        raise HparamError(
            f"{self.source} has no array {name!r}, only {listing(self.names)}. Add it."
        )

    def blocks(self, shapes: Mapping[str, tuple[int, ...] | None]) -> Iterator[Rows]:
        """Yield the named arrays' rows in order. Each must have its row shape, if that is given."""
        own = {name: self.own_name(name) for name in shapes}
        for rows in self._read(list(own.values())):
            for name, shape in shapes.items():
                if shape not in (None, found := rows[own[name]].shape[1:]):
                    raise HparamError(
                        f"{self.place(name)}: {name!r} has rows of shape {list(found)}, but "
                        f"{list(shape or ())} is expected. Check that it is the right array."
                    )
            yield {name: rows[own[name]] for name in shapes}


def name_among(name: str, names: Collection[str]) -> str | None:
    """Return the name under which an array is stored. `main_data` may be there as `main`."""
    return next((each for each in (name, name.removesuffix("_data")) if each in names), None)


def in_blocks(arrays: Mapping[str, Any], source: str) -> Iterator[Rows]:
    """Check and read anything that has a shape and a dtype, and is sliced like an array."""
    for name, array in arrays.items():
        if not is_numeric(array.dtype) or not array.shape or math.prod(array.shape[1:]) == 0:
            raise HparamError(
                f"{source}: {name!r} has {array.dtype} values of shape {array.shape}, but only "
                "rows of real numbers can be used. Convert it, or name it in prepare.drop."
            )
        require_modest_rows(array.shape[1:], f"{source}: {name!r}")

    lengths = {name: array.shape[0] for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        counts = listing(f"{name} has {n_rows:,}" for name, n_rows in lengths.items())
        raise HparamError(
            f"{source}: the arrays must match row for row, but of rows {counts}. "
            "Save each with one row per example on its first axis, or name it in prepare.drop."
        )
    return Split(arrays, {}, range(min(lengths.values()))).blocks()
