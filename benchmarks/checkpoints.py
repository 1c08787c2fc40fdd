"""What one checkpoint costs, as a share of the default interval between two."""

import statistics
import tempfile
import time
from pathlib import Path

from commands import report, toy_data

from hparam.data.dataset import open_dataset
from hparam.data.inspection import inspect_dataset
from hparam.policy.schedule import SchedulePlan
from hparam.scoring.objective import Objective
from hparam.settings.settings import Settings
from hparam.settings.space import Params
from hparam.worker import runtime


def main() -> None:
    runtime.start_for_training()
    from hparam.models.network import Blueprint
    from hparam.training.checkpoint import Checkpointer
    from hparam.training.learner import Learner
    from hparam.training.loop import Loop

    with tempfile.TemporaryDirectory() as scratch:
        dataset, settings = open_dataset(toy_data(Path(scratch, "toy.m"), 1000)), Settings()
        for params in (Params(), Params(depth=5, width=1024)):
            blueprint = Blueprint(dataset.schema, inspect_dataset(dataset).statistics, params)
            learner = Learner(blueprint, settings.optimizer, seed=0)
            state = Loop(
                learner=learner,
                validation=dataset.splits["validation"],
                plan=SchedulePlan.fit(settings.schedule, 700, 150),
                objective=Objective.choose(dataset.schema.heads, None),
            ).begin(params.learning_rate)

            times = []
            for _ in range(9):
                started = time.perf_counter()
                Checkpointer(learner, 0, 1).save(state, Path(scratch, "checkpoint.npz"))
                times.append(time.perf_counter() - started)
            report(
                n_parameters=learner.averaged.n_parameters,
                seconds=round(statistics.median(times), 3),
                share=round(statistics.median(times) / settings.checkpoint_interval, 4),
            )


if __name__ == "__main__":
    main()
