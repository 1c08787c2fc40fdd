"""Opens a study once for all of a worker's tasks."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from hparam.data.folds import pooled
from hparam.data.split import concatenated
from hparam.models.network import Network, count_parameters
from hparam.profiling.disclosure import validated_as_new
from hparam.runs.data_changes import recoded, reopen
from hparam.schema.schema import Rows
from hparam.scoring.scores import Scores
from hparam.settings.functions import Functions
from hparam.space.parameters import Params
from hparam.space.sizes import FlatModel
from hparam.study.folders import StudyFolder
from hparam.study.sample import Predictions, save_predictions
from hparam.study.stored import StoredStudy
from hparam.training.cost import Cost
from hparam.training.feed import Splits
from hparam.training.learner import Learner
from hparam.worker.session import Session, blueprint_of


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
        self.default_params = Params.at(
            self.study.family.in_effect(self.record.search_space.default_point)
        )
        self.untrained_scores: Scores | None = None
        """Every built-in model starts as the same constant prediction, so only one is scored."""
        self._default_cost: Cost | None = None

    def splits(self) -> Splits:
        """Return the rows that a trial trains on, and those that steer it."""
        splits = Splits.of(self.dataset, fits_in_memory=self.record.fits_in_memory)
        if self.record.evaluates_on_sample:
            return replace(splits, validation=self.sample_rows)
        return splits

    def new_session(self, params: Params, functions: Functions, seed: int) -> Session:
        plan = self.record.plan
        return Session(
            self.record, self.statistics, params, plan=plan, functions=functions, seed=seed
        )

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
        predictions = self.study.sample.pick(concatenated(blocks))
        self.watch.check()
        save_predictions(predictions, path)
        return predictions


@lru_cache(maxsize=1)
def open_context(folder: StudyFolder) -> StudyContext:
    """Open a study and its data, or return the context that is already open."""
    return StudyContext(folder)
