"""Turns a trial's length into rows. No clock is read, so a search can be repeated exactly."""

import math
from typing import Self

from hparam.base.records import Record
from hparam.policy.recipes import between, recipe_for
from hparam.policy.schedule import SchedulePlan
from hparam.policy.workload import Workload
from hparam.settings.settings import Settings

_ROWS_POWER = 0.4  # More data gets more training, but fewer epochs.
_SCREENINGS_PER_UNIT = 9
_MAX_COST = 1.25  # Times the default model's. One that costs more for each row gets fewer rows.
_SIZES = {"depth", "width", "members"}


class Budget(Record):
    """How much training a study's trials get."""

    unit_rows: int
    """The rows that a trial of length 1 trains on."""
    screening_rows: int
    finalist_length: float
    """A finalist may train for this many units, times the root of the number of trials."""

    @classmethod
    def fit(cls, workload: Workload, settings: Settings) -> Self:
        recipe, schedule, n_rows = recipe_for(workload), settings.schedule, workload.n_rows
        unit_rows = recipe.unit_rows * n_rows**_ROWS_POWER / workload.fold_discount
        if schedule.max_epochs:
            unit_rows = schedule.max_epochs * n_rows
        screening_rows = max(unit_rows / _SCREENINGS_PER_UNIT, schedule.warmup_epochs * n_rows)
        return cls(
            unit_rows=math.ceil(unit_rows),
            screening_rows=math.ceil(screening_rows),
            finalist_length=between(recipe.finalist_length, 1.0, recipe.plenty(n_rows)),
        )

    def rows_allowed(self, length: float, relative_cost: float, plan: SchedulePlan) -> int:
        """Return the rows of a whole course, for a model that costs so much beside the default."""
        n_rows = math.ceil(length * self.unit_rows / max(relative_cost / _MAX_COST, 1))
        return min(max(n_rows, plan.warmup_rows), plan.max_rows)

    def rows_screened(self, relative_cost: float, plan: SchedulePlan, settings: Settings) -> int:
        """Return the rows of a model's screening.

        On equal rows the largest model tends to lead, so a costly one gets fewer. But sizes that
        the user asks for are compared fairly, as long as that takes no more than a whole unit.
        """
        is_asked_for = bool(_SIZES & settings.space.given().keys())
        length = 1 if is_asked_for else self.screening_rows / self.unit_rows
        return min(self.rows_allowed(length, relative_cost, plan), self.screening_rows)
