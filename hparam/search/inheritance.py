"""What a new study takes over from an earlier one."""

from dataclasses import dataclass
from typing import Self

from hparam.settings.settings import Settings
from hparam.settings.space import Point
from hparam.study.folders import StudyFolder
from hparam.study.records import StudyRecord
from hparam.study.trials import ranked, read_trials

_N_INHERITED_TRIALS = 3


@dataclass(frozen=True, slots=True)
class Inheritance:
    record: StudyRecord
    best_points: list[Point]

    @classmethod
    def read(cls, folder: StudyFolder) -> Self:
        record = StudyRecord.load(folder.record)
        trials = ranked(read_trials(folder), record.objective)
        points = [trial.params for trial in trials if trial.state == "complete"]
        return cls(record, points[:_N_INHERITED_TRIALS])

    @property
    def settings(self) -> Settings:
        """What the earlier study listed has been tried, and is among its best if it was good."""
        return self.record.settings.model_copy(update={"enqueue": []})
