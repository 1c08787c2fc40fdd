"""Plans a new run from the size and the kind of its data: its schedule and its search space."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hparam.data.dataset import Dataset
from hparam.policy.schedule import SchedulePlan
from hparam.policy.search_space import SearchSpace
from hparam.policy.workload import Workload
from hparam.schema.statistics import Statistics
from hparam.settings.settings import Settings
from hparam.space.dimensions import Point


@dataclass(frozen=True)
class Planner:
    """Plans for a data set that is split as training will split it."""

    dataset: Dataset
    statistics: Statistics
    settings: Settings
    n_folds: int = 1

    @cached_property
    def workload(self) -> Workload:
        return Workload(
            schema=self.dataset.schema,
            statistics=self.statistics,
            n_rows=self.dataset.splits["training"].n_rows,
            n_folds=self.n_folds,
            is_built_in=not self.settings.code.model,
        )

    def search_space(self, inherited: Sequence[Point] = ()) -> SearchSpace:
        """Return the space to search. Its initial trials include the `inherited` points."""
        return SearchSpace.fit(self.settings, self.workload, inherited)

    def default_point(self) -> Point:
        return self.search_space().initial_trials[0]

    def schedule(self, n_scored_rows: int, budget_rows: int | None = None) -> SchedulePlan:
        """Return the schedule for evaluations of so many rows. Only trials have a budget."""
        training = self.dataset.splits["training"]
        return SchedulePlan.fit(
            self.settings.schedule,
            training.n_rows,
            n_scored_rows,
            training.row_values,
            has_grid=self.statistics.kind == "grid",
            n_folds=self.n_folds,
            budget_rows=budget_rows,
        )
