"""Measures the time to save a checkpoint, also as a share of the default checkpoint interval."""

import statistics
import tempfile
import time
from pathlib import Path

from commands import report, toy_data

from hparam.settings.settings import Settings
from hparam.space.parameters import Params
from hparam.worker.main import start_for_training


def main() -> None:
    start_for_training()
    from sessions import open_session

    with tempfile.TemporaryDirectory() as scratch:
        data = toy_data(Path(scratch, "toy.m"), 1000)
        for params in (Params(), Params(depth=5, width=1024)):
            session, splits = open_session(data, dict(params))
            state = session.loop().begin(splits, params.learning_rate)

            times = []
            for _ in range(9):
                started = time.perf_counter()
                session.checkpointer.save(state, Path(scratch, "checkpoint.npz"))
                times.append(time.perf_counter() - started)
            report(
                n_parameters=session.learner.averaged.n_parameters,
                seconds=round(statistics.median(times), 3),
                share=round(statistics.median(times) / Settings().checkpoint_interval, 4),
            )


if __name__ == "__main__":
    main()
