"""The order in which training sees its rows: each once an epoch, decided by (seed, epoch)."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from hparam.core.schema import Rows
from hparam.data.split import Split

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
) -> Iterator[Rows]:
    """Yield blocks for ever. None crosses an epoch's end or row number `next_pause(rows so far)`.

    With no `buffer_bytes`, an epoch is one permutation of all the rows. Otherwise random runs of
    neighbouring rows are read into a buffer of that size and mixed there, so that the disk sees
    long reads and a sorted file still gives mixed batches.
    """
    rows_seen = 0
    for epoch in itertools.count():
        random = np.random.default_rng([seed, epoch])
        buffers = _buffers(split, random, buffer_bytes) if buffer_bytes else iter([split])
        for buffer in buffers:
            waiting = random.permutation(buffer.n_rows)
            while len(waiting):
                n_rows = min(block_rows, len(waiting), next_pause(rows_seen) - rows_seen)
                yield buffer.take(waiting[:n_rows])
                waiting = waiting[n_rows:]
                rows_seen += n_rows


def _buffers(split: Split, random: np.random.Generator, buffer_bytes: int) -> Iterator[Split]:
    buffer_rows = max(buffer_bytes // (split.row_bytes + _INDEX_BYTES), 1)
    run_rows = max(buffer_rows // _RUNS_PER_BUFFER, 1)
    run_starts = random.permutation(np.arange(0, split.n_rows, run_rows))

    for starts in np.array_split(run_starts, math.ceil(split.n_rows / buffer_rows)):
        split.announce(np.sort(starts), run_rows)
        rows: NDArray[np.intp] = (np.sort(starts)[:, None] + np.arange(run_rows)).ravel()
        rows = rows[rows < split.n_rows]
        yield Split(split.take(rows), split.files, range(len(rows)))
