import itertools

import numpy as np
import pytest

from hparam.data.split import Split, shuffled_blocks

N_ROWS = 50_003
SORTED = Split(
    {"row": np.arange(N_ROWS), "label": np.arange(N_ROWS) * 10 // N_ROWS}, {}, range(N_ROWS)
)
either_way = pytest.mark.parametrize("buffer_bytes", [None, 2**17], ids=["in-memory", "in-runs"])


def blocks(buffer_bytes, seed=0, pause_every=N_ROWS, start=0):
    return shuffled_blocks(
        SORTED,
        seed=seed,
        block_rows=1024,
        next_pause=lambda n: pause_every * (n // pause_every + 1),
        buffer_bytes=buffer_bytes,
        start=start,
    )


def epochs(stream, n_epochs, array="row"):
    seen = []
    while sum(map(len, seen)) < n_epochs * N_ROWS:
        seen.append(next(stream)[array])
    return np.concatenate(seen).reshape(n_epochs, N_ROWS)


@either_way
def test_each_row_appears_once_an_epoch_and_epochs_differ(buffer_bytes):
    first, second = epochs(blocks(buffer_bytes), 2)

    assert sorted(first) == sorted(second) == list(range(N_ROWS))
    assert np.mean(first == second) < 0.01


@either_way
def test_label_sorted_input_gives_mixed_batches(buffer_bytes):
    batches = epochs(blocks(buffer_bytes), 1, "label")[0, :50_000].reshape(-1, 100)
    assert min(len(set(batch)) for batch in batches) >= 8


@either_way
def test_the_seed_decides_the_order(buffer_bytes):
    order = epochs(blocks(buffer_bytes), 1)

    assert (epochs(blocks(buffer_bytes, pause_every=777), 1) == order).all()
    assert (epochs(blocks(buffer_bytes, seed=1), 1) != order).any()


@either_way
def test_blocks_end_wherever_an_evaluation_is_due(buffer_bytes):
    sizes = [len(block["row"]) for block in itertools.islice(blocks(buffer_bytes, 0, 7000), 200)]
    assert set(range(7000, sum(sizes), 7000)) <= set(itertools.accumulate(sizes))


@either_way
@pytest.mark.parametrize("start", [700, N_ROWS, N_ROWS + 31_000])
def test_a_stream_can_resume_at_any_row(buffer_bytes, start):
    whole = epochs(blocks(buffer_bytes), 2).ravel()
    rest = np.concatenate(
        [x["row"] for x in itertools.islice(blocks(buffer_bytes, start=start), 9)]
    )
    assert rest.tolist() == whole[start : start + len(rest)].tolist()
