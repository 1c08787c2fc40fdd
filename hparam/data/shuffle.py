"""The order in which training sees its rows: each once an epoch, decided by (seed, epoch)."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hparam.data.split import Split
from hparam.schema.schema import COUNTS, Rows

BUFFER_BYTES = 128 * 2**20
_RUNS_PER_BUFFER = 512
_INDEX_BYTES = 16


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
    """Yield blocks for ever. None crosses an epoch's end or row number `next_pause(rows so far)`.

    With no `buffer_bytes`, an epoch is one permutation of all the rows. Otherwise random runs of
    neighbouring rows are read into a buffer of that size and mixed there, so that the disk sees
    long reads and a sorted file still gives mixed batches. The first `start` rows are left out,
    without being read.
    """
    first_epoch = start // split.n_rows
    rows_seen = first_epoch * split.n_rows
    for epoch in itertools.count(first_epoch):
        random = np.random.default_rng([seed, epoch])
        whole = [(split.n_rows, lambda: split)]
        for size, read in _buffers(split, random, buffer_bytes) if buffer_bytes else whole:
            n_skipped = min(max(start - rows_seen, 0), size)
            waiting, rows_seen = random.permutation(size)[n_skipped:], rows_seen + n_skipped
            buffer = read() if len(waiting) else split
            while len(waiting):
                n_rows = min(block_rows, len(waiting), next_pause(rows_seen) - rows_seen)
                yield take(buffer, waiting[:n_rows])
                waiting = waiting[n_rows:]
                rows_seen += n_rows


def take_share(
    split: Split, rows: NDArray[np.intp], *, rank: int, n_processes: int, n_replicas: int
) -> Rows:
    """Read only one process's turn of the rows, padded so that every replica gets as many."""
    turn = np.arange(rank, n_replicas * math.ceil(len(rows) / n_replicas), n_processes)
    return {
        **split.take(rows.take(turn, mode="clip")),
        COUNTS: (turn < len(rows)).astype(np.float32),
    }


def _buffers(
    split: Split, random: np.random.Generator, buffer_bytes: int
) -> Iterator[tuple[int, Callable[[], Split]]]:
    """Yield each buffer's number of rows, and a function that reads them."""
    buffer_rows = max(buffer_bytes // (split.row_bytes + _INDEX_BYTES), 1)
    run_rows = max(buffer_rows // _RUNS_PER_BUFFER, 1)
    run_starts = random.permutation(np.arange(0, split.n_rows, run_rows))

    for starts in np.array_split(run_starts, math.ceil(split.n_rows / buffer_rows)):
        size = int(np.minimum(split.n_rows - starts, run_rows).sum())
        yield size, partial(_read_runs, split, np.sort(starts), run_rows)


def _read_runs(split: Split, starts: NDArray[np.intp], run_rows: int) -> Split:
    split.announce(starts, run_rows)
    rows = (starts[:, None] + np.arange(run_rows)).ravel()
    rows = rows[rows < split.n_rows]
    return Split(split.take(rows), split.files, range(len(rows)))
