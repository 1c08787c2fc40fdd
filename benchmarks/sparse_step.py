"""Times a training step on sparse rows, with ten thousand and with a million ids.

    python benchmarks/sparse_step.py

Rows have 40 entries with uniformly random ids. The default model trains at batch 256 on one thread,
and the two sizes take turns.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import report

import hparam
from hparam.worker.main import start_for_training

N_ROWS, N_ENTRIES, BATCH_SIZE, N_STEPS = 100_000, 40, 256, 64


def step_timer(n_ids: int, out: Path):
    import tensorflow as tf
    from sessions import open_session

    random = np.random.default_rng(0)
    ids = random.integers(n_ids, size=(N_ROWS, N_ENTRIES))
    arrays = {"ids": ids, "values": random.random(ids.shape), "y": random.random(N_ROWS)}
    hparam.prepare(arrays, out=out, target="y", settings={"read.sparse.ids": "values"})

    session, splits = open_session(out)
    training = splits.training
    step = session.learner.step()

    def milliseconds() -> float:
        rows = training.take(random.choice(training.n_rows, N_STEPS * BATCH_SIZE))
        block = {name: tf.constant(values) for name, values in rows.items()}
        started = time.perf_counter()
        step(block, BATCH_SIZE, 3e-3, [1.0])
        return 1000 * (time.perf_counter() - started) / N_STEPS

    return milliseconds


def main() -> None:
    start_for_training()
    with tempfile.TemporaryDirectory() as name:
        timers = [step_timer(n_ids, Path(name, str(n_ids))) for n_ids in (10**4, 10**6)]
        rounds = [[timer() for timer in timers] for _ in range(15)]
    small, large = (statistics.median(each) for each in zip(*rounds, strict=True))
    report(ms_at_1e4=round(small, 2), ms_at_1e6=round(large, 2), ratio=round(large / small, 2))


if __name__ == "__main__":
    main()
