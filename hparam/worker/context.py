"""What a worker opens once for a study, and every one of its tasks then shares."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from hparam.data.dataset import Dataset
from hparam.data.split import Split
from hparam.export.served import ServedModel
from hparam.models.network import Blueprint, Network
from hparam.schema.statistics import Statistics
from hparam.scoring.metrics import Scores
from hparam.settings.functions import Functions
from hparam.settings.space import Params
from hparam.study.data_changes import WatchedDataset, reopen
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.protocol import ScoreTask
from hparam.study.records import Result, StudyRecord
from hparam.study.sample import SAMPLE, Predictions, Sample, save_predictions
from hparam.training.cost import Cost
from hparam.training.learner import Learner
from hparam.worker.pipe import CoordinatorPipe


@dataclass
class Context:
    folder: StudyFolder
    record: StudyRecord
    statistics: Statistics
    watch: WatchedDataset
    untrained_scores: Scores | None = None
    """Every built-in model starts as the same constant prediction, so one of them is scored."""
    _default_cost: Cost | None = None

    @property
    def dataset(self) -> Dataset:
        return self.watch.dataset

    @cached_property
    def sample_rows(self) -> Split:
        return self.dataset.validation_sample()

    @cached_property
    def sample(self) -> Sample:
        return Sample.load(self.folder.sample, self.record.data_schema)

    def learner(
        self, params: Params, functions: Functions, *, seed: int, training: Split | None = None
    ) -> Learner:
        settings = self.record.settings
        learner = Learner(
            self.blueprint(params, functions),
            settings.optimizer,
            seed=seed,
            losses={head: functions.load(name) for head, name in settings.code.losses.items()},
        )
        learner.measure_on(training or self.dataset.splits["training"])
        return learner

    def default_cost(self, functions: Functions) -> Cost:
        if self._default_cost is None:
            first = Params.at(self.record.search_space.initial_trials[0])
            self._default_cost = Cost.of(Network(self.blueprint(first, functions)))
        return self._default_cost

    def keep_predictions(
        self, served: ServedModel, path: Path, heartbeat: Callable[[], None]
    ) -> Predictions:
        """Save a model's predictions for the study's sample, unless the data has changed."""
        schema, blocks = self.record.data_schema, []
        for _, outputs in served.predict(self.sample_rows, schema):
            heartbeat()
            blocks.append(outputs)
        joined = {name: np.concatenate([each[name] for each in blocks]) for name in schema.heads}
        predictions = self.sample.pick(joined)
        self.watch.check()
        save_predictions(predictions, path)
        return predictions

    def blueprint(self, params: Params, functions: Functions) -> Blueprint:
        build = functions.optional(self.record.settings.code.model)
        return Blueprint(self.record.data_schema, self.statistics, params, build)


@lru_cache(maxsize=1)
def open_context(folder: StudyFolder) -> Context:
    record = StudyRecord.load(folder.record)
    return Context(folder, record, Statistics.load(folder.statistics), reopen(folder, record))


def run_scoring(task: ScoreTask, pipe: CoordinatorPipe) -> Result:
    context = open_context(task.study)
    served, record = ServedModel(task.models), context.record
    if task.split == SAMPLE:
        (model,) = task.models
        path = TrialFolder(model.parent).predictions
        predictions = context.keep_predictions(served, path, pipe.heartbeat)
        scores = context.sample.score(predictions, context.statistics)
    else:
        split = context.dataset.splits[task.split]
        scores = served.score(split, record.data_schema, context.statistics, pipe.heartbeat)
    context.watch.check()
    return Result.of(scores, record.objective)
