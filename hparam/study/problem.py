"""What the records of a study, a long training and an export all state."""

from hparam.base.records import Record
from hparam.schema.schema import Schema
from hparam.scoring.objective import Objective
from hparam.settings.settings import Settings


class Problem(Record):
    settings: Settings
    data_schema: Schema

    @property
    def objective(self) -> Objective:
        return Objective.choose(self.data_schema.heads, self.settings.objective)
