"""One split of a data set: aligned rows of several arrays, read a few megabytes at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data import memmaps
from hparam.schema.schema import Rows

# Small enough for a block and what is computed from it to stay in the processor's cache.
_BLOCK_VALUES = 2**20
_MAX_BLOCK_ROWS = 2**14
_MOST_SPREAD = 4  # An index may skip rows, and a run that it spreads further is not worth fetching.


@dataclass(frozen=True, slots=True)
class Split:
    arrays: Rows
    """Whole files, of which the split may use only some rows."""
    files: dict[str, Path]
    file_rows: range | NDArray[np.integer[Any]]
    """For each row of the split, its row in the files."""
    recode: Callable[[Rows], Rows] | None = None
    """Applied to whatever is read."""
    n_outputs: int = 0
    """How many numbers a model predicts for a row."""

    @property
    def n_rows(self) -> int:
        return len(self.file_rows)

    @property
    def row_bytes(self) -> int:
        return sum(array[:1].nbytes for array in self.arrays.values())

    @property
    def row_values(self) -> int:
        """How many numbers a row holds, or its prediction if that has more."""
        n_stored = sum(math.prod(array.shape[1:]) for array in self.arrays.values())
        return max(n_stored, self.n_outputs)

    @property
    def block_rows(self) -> int:
        """How many rows to read at once."""
        return min(max(_BLOCK_VALUES // self.row_values, 1), _MAX_BLOCK_ROWS)

    def take(self, rows: NDArray[np.intp]) -> Rows:
        """Copy the given rows, in that order."""
        if isinstance(self.file_rows, range):
            return self._read(rows + self.file_rows.start)
        return self._read(self.file_rows[rows])

    def announce(self, starts: NDArray[np.intp], n_rows: int) -> None:
        """Have the system fetch these runs of rows. Left to guess, it reads around each one too."""
        ends = np.minimum(starts + n_rows, self.n_rows) - 1
        runs = [(self.file_rows[a], self.file_rows[b]) for a, b in zip(starts, ends, strict=True)]
        close = [(int(a), int(b)) for a, b in runs if 0 <= int(b) - int(a) < _MOST_SPREAD * n_rows]
        for array in self.arrays.values():
            memmaps.fetch_rows(array, close)

    def blocks(self, block_rows: int | None = None) -> Iterator[Rows]:
        """Yield every row once, in order."""
        step = block_rows or self.block_rows
        for start in range(0, self.n_rows, step):
            rows = self.file_rows[start : start + step]
            yield self._read(slice(rows.start, rows.stop) if isinstance(rows, range) else rows)

    def _read(self, rows: slice | NDArray[np.integer[Any]]) -> Rows:
        found = {name: _read_rows(array, rows) for name, array in self.arrays.items()}
        return self.recode(found) if self.recode else found


def _read_rows(array: NDArray[Any], rows: slice | NDArray[np.integer[Any]]) -> NDArray[Any]:
    """Values keep their stored dtype, but get this machine's byte order and C layout."""
    # `take` is several times faster than indexing, but would first copy all of any other layout.
    can_take = not isinstance(rows, slice) and array.flags.c_contiguous and array.flags.aligned
    values = array.take(np.asarray(rows), axis=0) if can_take else array[rows]
    return np.ascontiguousarray(values, array.dtype.newbyteorder("="))
