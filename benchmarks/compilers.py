"""Checks the cost estimates that choose between TensorFlow's graph and XLA.

    python benchmarks/compilers.py DATA.m --set depth=3 --batch-sizes 128 1024

Trains a data set's default model both ways, on one thread. Prints each one's time per row, and
the measured and estimated number of rows after which compiling has paid for itself.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from commands import report

from hparam.settings.overrides import parse_assignments
from hparam.worker.main import start_for_training

N_STEPS = 16


def timed(learner, block: dict, batch_size: int, *, xla: bool) -> tuple[float, float]:
    """Return the seconds that starting takes, and then the seconds for each row."""
    weights, seconds = [1.0] * len(learner.averaged.schema.heads), []
    while len(seconds) < 3 or sum(seconds[1:]) < 0.5:
        started = time.perf_counter()
        learner.step(xla=xla)(block, batch_size, 1e-3, weights)
        seconds.append(time.perf_counter() - started)
    return seconds[0] - min(seconds), min(seconds) / (N_STEPS * batch_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", nargs="*", default=[], metavar="PARAMETER=VALUE")
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[128, 512])
    arguments = parser.parse_args()

    start_for_training()
    import tensorflow as tf
    from sessions import open_session

    session, splits = open_session(arguments.data, parse_assignments(arguments.set))
    learner = session.learner
    training = splits.training

    for batch_size in arguments.batch_sizes:
        rows = training.take(np.arange(N_STEPS * batch_size) % training.n_rows)
        block = {name: tf.constant(values) for name, values in rows.items()}
        _, graph = timed(learner, block, batch_size, xla=False)
        compiling, xla = timed(learner, block, batch_size, xla=True)
        report(
            batch_size=batch_size,
            graph_us=round(1e6 * graph, 1),
            xla_us=round(1e6 * xla, 1),
            compiling_seconds=round(compiling, 1),
            repaid_after=round(compiling / (graph - xla)) if xla < graph else None,
            estimate=f"{learner.cost.rows_to_repay_xla(batch_size):.0f}",
        )


if __name__ == "__main__":
    main()
