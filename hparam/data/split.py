"""One split of a data set, whose rows are read in blocks: in order, or shuffled for training."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hparam.data import memmaps
from hparam.data.runs import Runs
from hparam.schema.schema import COUNTS, UNIT, Rows, n_rows_in

# Small enough for a block and what is computed from it to stay in the processor's cache.
_BLOCK_VALUES = 2**20
_MAX_BLOCK_ROWS = 2**14
_MAX_SPREAD = 4  # An index may skip rows. A run that it spreads wider is not prefetched.

BUFFER_BYTES = 128 * 2**20
_RUNS_PER_BUFFER = 512
_INDEX_BYTES = 16

FileRows = range | Runs | NDArray[np.integer[Any]]
Index = slice | NDArray[np.integer[Any]]


@dataclass(frozen=True, slots=True)
class Split:
    arrays: Rows
    """Whole files, of which the split may use only some rows."""
    files: dict[str, Path]
    file_rows: FileRows
    """For each row of the split, its row in the files."""
    recode: Callable[[Rows], Rows] | None = None
    """Converts each block that is read."""
    n_outputs: int = 0
    """How many numbers a model predicts for a row."""
    units: Callable[[Index], NDArray[Any]] | None = None
    """Gives the units of some rows of the files, unless each row is independent."""
    steps: Rows | None = None
    """The files, if `arrays` are views of them as windows of `span` steps, `stride` apart."""
    span: int = 1
    stride: int = 1
    every_window: Runs | None = None
    """The `file_rows` at training's stride, if a longer one has left windows out."""

    @classmethod
    def of(cls, arrays: Rows, files: dict[str, Path] | None = None, **others: Any) -> Self:
        """Return the split that has all the rows of these arrays."""
        return cls(arrays, files or {}, range(n_rows_in(arrays)), **others)

    @property
    def n_rows(self) -> int:
        return len(self.file_rows)

    @property
    def row_bytes(self) -> int:
        return sum(array[:1].nbytes for array in self.arrays.values())

    @property
    def stored_row_bytes(self) -> int:
        """How much of the files each row accounts for."""
        return self.stride * sum(array[:1].nbytes for array in (self.steps or self.arrays).values())

    @property
    def row_values(self) -> int:
        """How many numbers a row holds, or its prediction if that has more."""
        n_stored = sum(math.prod(array.shape[1:]) for array in self.arrays.values())
        return max(n_stored, self.n_outputs)

    @property
    def block_rows(self) -> int:
        """How many rows to read at once."""
        return min(max(_BLOCK_VALUES // self.row_values, 1), _MAX_BLOCK_ROWS)

    def unthinned(self) -> Self:
        return replace(self, file_rows=self.every_window) if self.every_window else self

    def take(self, rows: NDArray[np.intp]) -> Rows:
        """Copy the given rows, in that order."""
        if isinstance(self.file_rows, range):
            return self._read(rows + self.file_rows.start)
        return self._read(self.file_rows[rows])

    def take_evenly(self, n_rows: int) -> Rows:
        """Copy `n_rows` evenly spaced rows, from the first to the last."""
        return self.take(np.linspace(0, self.n_rows - 1, n_rows, dtype=np.intp))

    def sample(self, max_rows: int) -> Rows:
        """Copy a random row from each of `max_rows` equal intervals: the same rows every time."""
        n_rows = min(max(max_rows, 1), self.n_rows)
        ends = np.linspace(0, self.n_rows, n_rows + 1).round().astype(np.intp)
        # RandomState, unlike Generator, gives the same rows in every version of numpy.
        return self.take(np.random.RandomState(0).randint(ends[:-1], ends[1:]))

    def all_units(self) -> NDArray[Any]:
        """Return each row's unit, without reading the rows. An independent row's is its number."""
        if self.units is None:
            return np.arange(self.n_rows)
        return self.units(as_index(self.file_rows)).ravel()

    def prefetch(self, starts: NDArray[np.intp], n_rows: int) -> None:
        """Ask the system to cache these runs of rows. Its own read-ahead would read too much."""
        ends = np.minimum(starts + n_rows, self.n_rows) - 1
        runs = []
        for start, end in zip(starts, ends, strict=True):
            first, last = int(self.file_rows[start]), int(self.file_rows[end])
            if 0 <= last - first < _MAX_SPREAD * n_rows * self.stride:
                runs.append((first, last + self.span - 1))
        for array in (self.steps or self.arrays).values():
            memmaps.fetch_rows(array, runs)

    def blocks(self, block_rows: int | None = None) -> Iterator[Rows]:
        """Yield every row once, in order."""
        step = block_rows or self.block_rows
        for start in range(0, self.n_rows, step):
            rows = self.file_rows[start : start + step]
            yield self._read(as_index(rows))

    def _read(self, rows: Index) -> Rows:
        found = {name: _read_rows(array, rows) for name, array in self.arrays.items()}
        recoded = self.recode(found) if self.recode else found
        return {**recoded, UNIT: self.units(rows).ravel()} if self.units else recoded


def as_index(rows: FileRows) -> Index:
    return slice(rows.start, rows.stop) if isinstance(rows, range) else np.asarray(rows)


def concatenated(blocks: Iterable[Rows]) -> dict[str, NDArray[Any]]:
    """Return the rows of one or more blocks as one block."""
    first, *others = blocks
    return {name: np.concatenate([x[name] for x in (first, *others)]) for name in first}


def _read_rows(array: NDArray[Any], rows: Index) -> NDArray[Any]:
    """Return rows in their stored dtype, with this machine's byte order and a C layout."""
    # `take` is several times faster than indexing, but it copies a whole array of another layout.
    can_take = not isinstance(rows, slice) and array.flags.c_contiguous and array.flags.aligned
    values = array.take(np.asarray(rows), axis=0) if can_take else array[rows]
    return np.ascontiguousarray(values, array.dtype.newbyteorder("="))


def shuffled_blocks(
    split: Split,
    *,
    seed: int,
    block_rows: int,
    next_pause: Callable[[int], int],
    buffer_bytes: int | None,
    start: int = 0,
    take: Callable[[Split, NDArray[np.intp]], Rows] = Split.take,
) -> Iterator[Rows]:
    """Yield shuffled blocks for ever: each row once per epoch, in an order set by (seed, epoch).

    No block crosses the end of an epoch, or row number `next_pause(rows so far)`. The first
    `start` rows are skipped without being read. With no `buffer_bytes`, an epoch is one permutation
    of all rows. Otherwise random runs of neighbouring rows are shuffled in a buffer of that size,
    so that disk reads are long and a sorted file still gives mixed batches.
    """
    first_epoch = start // split.n_rows
    rows_seen = first_epoch * split.n_rows
    for epoch in itertools.count(first_epoch):
        random = np.random.default_rng([seed, epoch])
        for size, read in _buffers(split, random, buffer_bytes):
            n_skipped = min(max(start - rows_seen, 0), size)
            waiting = random.permutation(size)[n_skipped:]
            rows_seen += n_skipped
            buffer = read() if len(waiting) else split
            while len(waiting):
                n_rows = min(block_rows, len(waiting), next_pause(rows_seen) - rows_seen)
                yield take(buffer, waiting[:n_rows])
                waiting = waiting[n_rows:]
                rows_seen += n_rows


def take_share(
    split: Split, rows: NDArray[np.intp], *, rank: int, n_processes: int, n_replicas: int
) -> Rows:
    """Read one process's share of the rows, padded so that all replicas get equally many."""
    turn = np.arange(rank, n_replicas * math.ceil(len(rows) / n_replicas), n_processes)
    return {
        **split.take(rows.take(turn, mode="clip")),
        COUNTS: (turn < len(rows)).astype(np.float32),
    }


def _buffers(
    split: Split, random: np.random.Generator, buffer_bytes: int | None
) -> Iterator[tuple[int, Callable[[], Split]]]:
    """Yield each buffer's number of rows, and a function that reads them."""
    if not buffer_bytes:
        yield split.n_rows, lambda: split
        return

    buffer_rows = max(buffer_bytes // (split.row_bytes + _INDEX_BYTES), 1)
    run_rows = max(buffer_rows // _RUNS_PER_BUFFER, 1)
    run_starts = random.permutation(np.arange(0, split.n_rows, run_rows))

    def read(starts: NDArray[np.intp]) -> Split:
        split.prefetch(starts, run_rows)
        rows = (starts[:, None] + np.arange(run_rows)).ravel()
        return Split.of(split.take(rows[rows < split.n_rows]), split.files)

    for starts in np.array_split(run_starts, math.ceil(split.n_rows / buffer_rows)):
        size = int(np.minimum(split.n_rows - starts, run_rows).sum())
        yield size, partial(read, np.sort(starts))
