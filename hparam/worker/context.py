"""Opens a study once for all of a worker's tasks, and scores exported models on its data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from hparam.data.folds import pooled
from hparam.data.split import Split
from hparam.exporting import savedmodel
from hparam.exporting.savedmodel import ModelWriter
from hparam.exporting.served import ServedModel
from hparam.models.network import Network, count_parameters, predict_rows
from hparam.profiling.disclosure import validated_as_new
from hparam.runs.data_changes import recoded, reopen
from hparam.runs.protocol import ScoreTask
from hparam.schema.schema import Rows
from hparam.scoring.scores import Scores
from hparam.settings.functions import Functions
from hparam.space.parameters import Params
from hparam.space.sizes import FlatModel
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.records import Result
from hparam.study.sample import SAMPLE, Predictions, save_predictions
from hparam.study.stored import StoredStudy
from hparam.training.cost import Cost
from hparam.training.feed import Splits
from hparam.training.learner import Learner
from hparam.worker.new_ids import with_new_ids
from hparam.worker.pipe import CoordinatorPipe
from hparam.worker.session import Session, blueprint_of

_MAX_KEPT_MODELS = 5  # The graphs of each take about 40 MB.
_MAX_KEPT_PARAMETERS = 2_000_000


@dataclass(slots=True)
class Model:
    """All that trials of one architecture can share."""

    learner: Learner
    writer: ModelWriter
    latency_ms: float | None = None


class StudyContext:
    """A study with its data set open, and the values that all its trials share."""

    def __init__(self, folder: StudyFolder) -> None:
        self.study = StoredStudy.open(folder)
        self.record = self.study.record
        self.statistics = self.study.statistics
        self.watch = reopen(folder, self.record, reads_all=False)  # The coordinator has.
        fitted = recoded(self.watch.dataset, self.record.data_schema, self.study.dataset_path)
        self.dataset = validated_as_new(pooled(fitted, self.record.n_folds), self.record.min_rows)
        self.sample_rows = self.dataset.validation_sample()
        self.default_params = Params.at(self.record.search_space.initial_trials[0])
        self.untrained_scores: Scores | None = None
        """Every built-in model starts as the same constant prediction, so only one is scored."""
        self._default_cost: Cost | None = None
        self._models: dict[object, Model] = {}
        """By architecture, the least recently used first."""

    def splits(self) -> Splits:
        """Return the rows that a trial trains on, and those that steer it."""
        splits = Splits.of(self.dataset, fits_in_memory=self.record.fits_in_memory)
        return (
            replace(splits, validation=self.sample_rows)
            if self.record.evaluates_on_sample
            else splits
        )

    def new_session(self, params: Params, functions: Functions, seed: int) -> tuple[Session, Model]:
        """Start to train a model. It has the graphs of an earlier trial, if that was alike."""
        record = self.record
        model = self._models.pop(params.graph_key, None)
        session = Session(
            record,
            self.statistics,
            params,
            plan=record.plan,
            functions=functions,
            seed=seed,
            spare=model.learner if model else None,
        )
        network = session.learner.averaged
        model = model or Model(session.learner, ModelWriter(network))
        if (
            record.search_space.trial_cost == "cheap"
            and network.n_parameters <= _MAX_KEPT_PARAMETERS
        ):
            self._models[params.graph_key] = model
            if len(self._models) > _MAX_KEPT_MODELS:
                del self._models[next(iter(self._models))]
        return session, model

    def size_if_too_large(self, params: Params, functions: Functions) -> int | None:
        """Return the model's number of parameters if it is over `max_parameters`, or else None."""
        limit = self.record.settings.max_parameters
        if limit is None:
            return None
        blueprint = blueprint_of(self.record, self.statistics, params, functions)
        n_parameters = count_parameters(blueprint)
        return n_parameters if n_parameters > limit else None

    def relative_cost(self, learner: Learner, functions: Functions) -> float:
        """Return how many times as long as the default model a learner takes over a row."""
        record, batch_size = self.record, self.record.plan.batch_size
        blueprint = learner.averaged.blueprint
        if blueprint.is_stacked:
            own, usual = (
                FlatModel.of(replace(blueprint, params=params))
                for params in (blueprint.params, self.default_params)
            )
            sizes = batch_size, record.n_folds
            return own.cost_per_row(*sizes) / usual.cost_per_row(*sizes)

        # A default model that is too large to be built gives no cost to compare with.
        if blueprint.params == self.default_params or self.size_if_too_large(
            self.default_params, functions
        ):
            return 1.0
        if self._default_cost is None:
            default = blueprint_of(record, self.statistics, self.default_params, functions)
            self._default_cost = Cost.of(Network(default))
        return learner.cost.per_row(batch_size) / self._default_cost.per_row(batch_size)

    def save_predictions(
        self, predict: Callable[[Rows], Rows], path: Path, heartbeat: Callable[[], None]
    ) -> Predictions:
        """Save a model's predictions for the study's sample. Refuse if the data has changed."""
        blocks = []
        for rows in self.sample_rows.blocks():
            heartbeat()
            blocks.append(predict(rows))
        joined = {name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]}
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
    objective = record.objective_with(task.functions).at(task.thresholds)
    if task.split == SAMPLE:
        (model,) = task.models
        predict = partial(served.predict_stored, schema=record.data_schema)
        if record.n_folds > 1:
            loaded = savedmodel.load_by_fold(model)
            predict = partial(predict_rows, loaded.predict_by_fold, record.data_schema)
        path = TrialFolder(model.parent).predictions
        predictions = context.save_predictions(predict, path, pipe.heartbeat)
        scores = context.study.sample.score(predictions, context.statistics, objective)
        result = Result.of(scores, objective)
    else:

        def score(split: Split) -> Result:
            schema, statistics = record.data_schema, context.statistics
            return Result.of(
                served.score(split, schema, statistics, pipe.heartbeat, objective), objective
            )

        result = with_new_ids(score, context.dataset.splits[task.split], record.data_schema)
    context.watch.check()
    return result
