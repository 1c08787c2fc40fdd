"""What one checkpoint costs, as a share of the default interval between two."""

import statistics
import tempfile
import time
from pathlib import Path

from commands import report, toy_data

from hparam.data.dataset import open_dataset
from hparam.data.inspection import inspect_dataset
from hparam.policy.schedule import SchedulePlan
from hparam.settings.functions import Functions
from hparam.settings.settings import Settings
from hparam.settings.space import Params
from hparam.study.records import Problem
from hparam.worker import runtime


def main() -> None:
    runtime.start_for_training()
    from hparam.training.loop import Splits
    from hparam.worker.session import Session

    with tempfile.TemporaryDirectory() as scratch:
        dataset = open_dataset(toy_data(Path(scratch, "toy.m"), 1000))
        splits = Splits.of(dataset, fits_in_memory=True)
        found = inspect_dataset(dataset).statistics
        settings = Settings()
        problem = Problem(settings=settings, data_schema=dataset.schema)
        plan = SchedulePlan.fit(settings.schedule, 700, 150)
        for params in (Params(), Params(depth=5, width=1024)):
            session = Session(problem, found, params, plan=plan, functions=Functions(), seed=0)
            state = session.loop().begin(splits, params.learning_rate)

            times = []
            for _ in range(9):
                started = time.perf_counter()
                session.checkpointer.save(state, Path(scratch, "checkpoint.npz"))
                times.append(time.perf_counter() - started)
            report(
                n_parameters=session.learner.averaged.n_parameters,
                seconds=round(statistics.median(times), 3),
                share=round(statistics.median(times) / settings.checkpoint_interval, 4),
            )


if __name__ == "__main__":
    main()
