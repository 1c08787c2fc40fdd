"""Opens a study once for all of a worker's tasks, and scores exported models on its data."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from hparam.exporting.served import ServedModel
from hparam.models.network import Network, count_parameters
from hparam.scoring.metrics import Scores
from hparam.settings.functions import Functions
from hparam.settings.space import Params
from hparam.study.data_changes import reopen
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.protocol import ScoreTask
from hparam.study.records import Result
from hparam.study.sample import SAMPLE, Predictions, save_predictions
from hparam.study.stored import StoredStudy
from hparam.training.cost import Cost
from hparam.worker.pipe import CoordinatorPipe
from hparam.worker.session import Session, blueprint_of


class StudyContext:
    """A study with its data set open, and the values that all its trials share."""

    def __init__(self, folder: StudyFolder) -> None:
        self.study = StoredStudy.open(folder)
        self.record = self.study.record
        self.statistics = self.study.statistics
        self.watch = reopen(folder, self.record)
        self.dataset = self.watch.dataset
        self.sample_rows = self.dataset.validation_sample()
        self.default_params = Params.at(self.record.search_space.initial_trials[0])
        self.untrained_scores: Scores | None = None
        """Every built-in model starts as the same constant prediction, so only one is scored."""
        self._default_cost: Cost | None = None

    def new_session(self, params: Params, functions: Functions, seed: int) -> Session:
        record = self.record
        return Session(
            record, self.statistics, params, plan=record.plan, functions=functions, seed=seed
        )

    def size_if_too_large(self, params: Params, functions: Functions) -> int | None:
        """Return the model's number of parameters if it is over `max_parameters`, or else None."""
        limit = self.record.settings.max_parameters
        if limit is None:
            return None
        blueprint = blueprint_of(self.record, self.statistics, params, functions)
        n_parameters = count_parameters(blueprint)
        return n_parameters if n_parameters > limit else None

    def default_cost(self, functions: Functions) -> Cost:
        """Return what the default model costs to run. The other trials are measured against it."""
        if self._default_cost is None:
            blueprint = blueprint_of(self.record, self.statistics, self.default_params, functions)
            self._default_cost = Cost.of(Network(blueprint))
        return self._default_cost

    def save_predictions(
        self, served: ServedModel, path: Path, heartbeat: Callable[[], None]
    ) -> Predictions:
        """Save a model's predictions for the study's sample. Refuse if the data has changed."""
        schema = self.record.data_schema
        blocks = []
        for _, outputs in served.predict(self.sample_rows, schema):
            heartbeat()
            blocks.append(outputs)
        joined = {name: np.concatenate([each[name] for each in blocks]) for name in schema.heads}
        predictions = self.study.sample.pick(joined)
        self.watch.check()
        save_predictions(predictions, path)
        return predictions


@lru_cache(maxsize=1)
def open_context(folder: StudyFolder) -> StudyContext:
    """Open a study and its data, or return the context that is already open."""
    return StudyContext(folder)


def run_scoring(task: ScoreTask, pipe: CoordinatorPipe) -> Result:
    """Score exported models on a split. For the study's sample, also save the predictions."""
    context = open_context(task.study)
    record = context.record
    served = ServedModel(task.models)
    if task.split == SAMPLE:
        (model,) = task.models
        path = TrialFolder(model.parent).predictions
        predictions = context.save_predictions(served, path, pipe.heartbeat)
        scores = context.study.sample.score(predictions, context.statistics)
    else:
        split = context.dataset.splits[task.split]
        scores = served.score(split, record.data_schema, context.statistics, pipe.heartbeat)
    context.watch.check()
    return Result.of(scores, record.objective)
