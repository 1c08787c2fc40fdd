"""What a worker opens once for a study, and every one of its tasks then shares."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from hparam.core.functions import Function
from hparam.core.metrics import Scores
from hparam.core.protocol import ScoreTask
from hparam.core.sample import Sample
from hparam.core.space import Params
from hparam.core.statistics import Statistics
from hparam.core.study_folder import Result, StudyFolder, StudyRecord
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.split import Split
from hparam.models.network import Blueprint, Network
from hparam.serving.served import ServedModel
from hparam.training.cost import Cost


@dataclass
class Context:
    folder: StudyFolder
    record: StudyRecord
    statistics: Statistics
    dataset: Dataset
    untrained_scores: Scores | None = None
    """Every built-in model starts as the same constant prediction, so one of them is scored."""
    _default_cost: Cost | None = None

    @cached_property
    def sample_rows(self) -> Split:
        return self.dataset.validation_sample()

    @cached_property
    def sample(self) -> Sample:
        return Sample.load(self.folder.sample, self.record.data_schema)

    def blueprint(self, params: Params, build: Function | None) -> Blueprint:
        return Blueprint(self.record.data_schema, self.statistics, params, build)

    def default_cost(self, build: Function | None) -> Cost:
        if self._default_cost is None:
            first = Params.at(self.record.agenda.openers[0])
            self._default_cost = Cost.of(Network(self.blueprint(first, build)))
        return self._default_cost


@lru_cache(maxsize=1)
def open_context(folder: StudyFolder) -> Context:
    record = StudyRecord.load(folder.record)
    dataset = open_for_study(folder.dataset_path(record), record.settings)
    return Context(folder, record, Statistics.load(folder.statistics), dataset)


def run_scoring(task: ScoreTask) -> Result:
    context = open_context(task.study)
    split, record = context.dataset.splits[task.split], context.record
    scores = ServedModel(task.models).score(split, record.data_schema, context.statistics)
    return Result.of(scores, record.objective)
