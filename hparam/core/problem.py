"""What the records of a study, a long training and an export all state."""

from hparam.core.objective import Objective
from hparam.core.records import Record
from hparam.core.schema import Schema
from hparam.core.settings import Settings


class Problem(Record):
    settings: Settings
    data_schema: Schema

    @property
    def objective(self) -> Objective:
        return Objective.choose(self.data_schema.heads, self.settings.objective)
