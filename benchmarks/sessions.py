"""Builds a worker's training session in this process. Call `start_for_training` first."""

from pathlib import Path

from hparam.data.dataset import open_dataset
from hparam.policy.schedule import SchedulePlan
from hparam.policy.search_space import SearchSpace
from hparam.policy.workload import Workload
from hparam.profiling.inspection import inspect_dataset
from hparam.settings.functions import Functions
from hparam.settings.settings import Settings
from hparam.space.parameters import Params
from hparam.study.records import Problem
from hparam.training.feed import Splits
from hparam.worker.session import Session


def open_session(
    data: Path, changes: dict | None = None, schedule: dict | None = None
) -> tuple[Session, Splits]:
    """Return a session for a data set's default model, with `changes` to its parameters."""
    dataset = open_dataset(data)
    splits = Splits.of(dataset, fits_in_memory=True)
    statistics = inspect_dataset(dataset).statistics
    workload = Workload(schema=dataset.schema, statistics=statistics, n_rows=splits.training.n_rows)
    params = Params.at(SearchSpace.fit(Settings(), workload).default_point).model_copy(
        update=changes
    )

    settings = Settings(schedule=schedule or {})
    problem = Problem(settings=settings, data_schema=dataset.schema)
    plan = SchedulePlan.fit(settings.schedule, splits.training.n_rows, splits.validation.n_rows)
    session = Session(problem, statistics, params, plan=plan, functions=Functions(), seed=0)
    return session, splits
