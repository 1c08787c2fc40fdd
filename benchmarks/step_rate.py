"""Measures how near the feed and the step come to one core's matrix-product rate.

    python benchmarks/step_rate.py SCRATCH_DIR

Writes random rows to SCRATCH_DIR and trains a 54-192-192-192-1 network on that memmap at batch 256.
The peer is numpy's 2048 x 2048 float32 product. The two take turns on the same core. Linux only.
"""

import argparse
import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
import threadpoolctl

from hparam.policy.schedule import ScheduleState
from hparam.space.parameters import Params
from hparam.worker.main import start_for_training

N_ROWS, N_FEATURES, BATCH_SIZE = 2**19, 54, 256
N_WEIGHTS = 54 * 192 + 192 * 192 + 192 * 192 + 192
MANIFEST = f"""
inputs = ["x"]
arrays = {{ x.file = "x.npy", y.file = "y.npy" }}
heads.y.kind = "regression"
splits = {{ training.range = [0, {N_ROWS}], validation.range = [{N_ROWS}, {N_ROWS + 1000}] }}
"""


def write_data(folder: Path) -> None:
    x = np.random.default_rng(0).standard_normal((N_ROWS + 1000, N_FEATURES), dtype=np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", np.sin(x[:, :8]).sum(axis=1))
    (folder / "manifest.toml").write_text(MANIFEST)


def numpy_gflops() -> float:
    matrix = np.random.default_rng(0).random((2048, 2048), dtype=np.float32)
    product = matrix @ matrix
    started = time.perf_counter()
    for _ in range(8):
        np.matmul(matrix, matrix, out=product)
    return 8 * 2 * 2048**3 / (time.perf_counter() - started) / 1e9


def epoch_timer(folder: Path, params: Params):
    """Return a function that trains for one more epoch, as a trial does, and gives its seconds."""
    from sessions import open_session

    from hparam.training.loop import Interval

    session, splits = open_session(folder, dict(params), {"batch_size": BATCH_SIZE})
    learner = session.learner
    blocks = session.feed(splits)
    kernels = [variable for variable in learner.averaged.variables if variable.shape.rank == 2]
    assert sum(kernel.shape.num_elements() for kernel in kernels) == N_WEIGHTS

    schedule = ScheduleState(batch_size=BATCH_SIZE, learning_rate=params.learning_rate)

    def time_epoch() -> float:
        started = time.perf_counter()
        interval = Interval.begin(learner.averaged.statistics, schedule)
        while interval.n_rows < N_ROWS:
            for report in learner.train(next(blocks), BATCH_SIZE, params.learning_rate, [1.0]):
                interval.add(report)
        return time.perf_counter() - started

    time_epoch()
    return time_epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--activation", default="relu")
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()

    # Threads inherit this, so the feed's thread shares the one core too.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    threadpoolctl.threadpool_limits(1)
    write_data(arguments.folder)
    kernel = threadpoolctl.threadpool_info()[0].get("architecture")
    start_for_training()
    params = Params(
        depth=3,
        width=192,
        embedding="none",
        activation=arguments.activation,
        dropout=arguments.dropout,
    )
    time_epoch = epoch_timer(arguments.folder, params)

    rounds = [(numpy_gflops(), N_ROWS / time_epoch()) for _ in range(arguments.rounds)]
    shares = sorted(6 * N_WEIGHTS * rows / 1e9 / peer for peer, rows in rounds)
    result = {
        "numpy_kernel": kernel,
        "numpy_gflops": round(statistics.median(peer for peer, _ in rounds), 1),
        "rows_per_second": round(statistics.median(rows for _, rows in rounds)),
        "share_of_numpy": round(statistics.median(shares), 3),
        "share_range": [round(shares[0], 3), round(shares[-1], 3)],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
