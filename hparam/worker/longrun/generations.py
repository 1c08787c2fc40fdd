"""Publishes a long run's model as numbered exports, which are called generations."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hparam.base import atomic
from hparam.base.errors import HparamError
from hparam.base.messages import figure
from hparam.data.dataset import Dataset
from hparam.data.split import concatenated
from hparam.exporting import formats
from hparam.exporting.card import CARD, Bundle, Card, Generation, Member
from hparam.exporting.clues import stored_clues
from hparam.exporting.locate import versions_in
from hparam.exporting.publishing import publish
from hparam.exporting.served import ServedModel
from hparam.scoring.intervals import Residuals
from hparam.study.folders import TrainingFolder, TrialFolder
from hparam.study.history import write_history
from hparam.study.records import Result, TrainingRecord
from hparam.study.sample import Sample, choose_rows
from hparam.training.loop import LoopState
from hparam.worker.longrun.data_watcher import DataWatcher
from hparam.worker.longrun.lessons import Lessons
from hparam.worker.pipe import CoordinatorPipe
from hparam.worker.session import Session
from hparam.worker.timing import time_request

_ROUNDING = 1e-5  # An export's score may differ by this share from that of the same weights here.

Weights = Literal["averaged", "raw", "best"]


@dataclass
class Generations:
    """One numbered series of exports. Every process scores, and only the chief writes."""

    folder: TrainingFolder
    record: TrainingRecord
    session: Session
    watcher: DataWatcher
    pipe: CoordinatorPipe
    weights: Literal["averaged", "raw"]
    lessons: Lessons | None

    def __post_init__(self) -> None:
        self.learner, self.objective = self.session.learner, self.session.objective
        is_second = self.weights == "raw" and self.record.settings.train.weights == "both"
        self.out = self.folder.raw if is_second else self.folder.out
        self.offered_rows = self.learner.replicas.from_chief(self._published_rows)
        """How many rows had been trained when a generation was last published or rejected."""

    def keep_start(self) -> None:
        """Save the present weights as those that the first generation may have to beat."""
        if self.learner.replicas.is_chief:
            atomic.remove(self.folder.start)
            with atomic.drafting(self.folder.start) as draft:
                self.session.writer.save(draft)

    def offer(self, state: LoopState, dataset: Dataset, *, is_last: bool) -> None:
        """Score the model, and publish it if it is good enough and the data has not changed."""
        self.offered_rows = state.rows_seen
        learner = self.learner
        weights: Weights = self.weights
        using: AbstractContextManager[None] = nullcontext()
        if weights == "raw":
            using = learner.using_raw_weights(dataset.splits["training"])
        elif is_last and self._was_better_earlier(state, dataset):
            weights, using = "best", learner.using_weights(state.best_weights)
            epoch = figure(state.progress.best.epoch, 4)
            self.pipe.say(f"The run ends on its best weights, from epoch {epoch}.")

        with using:
            scores = self._scores(dataset)
            self.watcher.check()
            if learner.replicas.is_chief and self._is_good_enough(scores, dataset):
                version = self._publish(state, dataset, scores, weights)
                values = [f"{name} {figure(result.value)}" for name, result in scores.items()]
                facts = ", ".join([f"{state.rows_seen:,} rows trained", *values])
                self.pipe.say(f"Published {os.path.relpath(version)}: {facts}.")
                self._remove_old()
        if is_last and learner.replicas.is_chief and not versions_in(self.out):
            message = f"{self.out} has no generation, since none beat {self.record.first_weights}."
            self.pipe.say(message, logging.WARNING)

    def _was_better_earlier(self, state: LoopState, dataset: Dataset) -> bool:
        """Return whether the best weights beat the latest, on the present validation rows.

        A run that follows its data is there to learn the newest rows, and keeps its latest weights.
        """
        best, latest = state.progress.best, state.progress.history[-1]
        has_choice = self.record.has_validation and not self.record.settings.train.follow
        if not has_choice or best.rows_seen == latest.rows_seen:
            return False

        def value() -> float:
            split = dataset.splits["validation"]
            scores = self.learner.score(split, self.pipe.heartbeat, self.objective)
            return self.objective.value(scores)

        with self.learner.using_weights(state.best_weights):
            best_value = value()
        return self.objective.improves(best_value, value())

    def _scores(self, dataset: Dataset) -> dict[str, Result]:
        """Score the held-out splits, at the thresholds that validation or a predecessor chose.

        The test split is left for the user, except by a refit or a student, which publishes once.
        """
        predecessor = self.record.predecessor
        objective = self.objective.at(predecessor.thresholds) if predecessor else self.objective
        scores = {}
        for name, split in list(dataset.splits.items())[1:]:
            if name != "test" or predecessor:
                found = self.learner.score(split, self.pipe.heartbeat, objective)
                scores[name] = Result.of(found, objective)
                objective = objective.at(scores[name].thresholds)
        return scores

    def _residuals(self, dataset: Dataset) -> dict[str, Residuals]:
        if self.lessons:
            return self.lessons.residuals(dataset.validation_sample())
        if self.record.refit:
            return self.record.refit.residuals
        has_only_classes = all(head.rules.has_classes for head in dataset.schema.heads.values())
        if has_only_classes or not self.record.has_validation:
            return {}
        split = dataset.validation_sample()
        outputs = concatenated(self.learner.predict(rows) for rows in split.blocks())
        sample = Sample.of(dataset.schema, split.arrays)
        return sample.residuals(sample.pick(outputs), stored_clues(split.arrays, dataset.schema))

    def _published_rows(self) -> int:
        """Read the last generation's rows from disk, so that a kill cannot skip or repeat one."""
        for version in reversed(versions_in(self.out)):
            try:
                generation = Card.load(version / CARD).generation
            except HparamError as error:
                self.pipe.say(f"{error} That generation is left out.", logging.WARNING)
            else:
                return generation.rows_trained if generation else 0
        return 0

    def _is_good_enough(self, scores: dict[str, Result], dataset: Dataset) -> bool:
        """Apply `only_if_better`. The model to beat is scored again, as the data may be new."""
        earlier = [path for path in (self.folder.start, *versions_in(self.out)) if path.exists()]
        if not (self.record.settings.train.only_if_better and earlier):
            return True

        served = ServedModel(earlier[-1])
        split = dataset.splits["validation"]
        statistics = self.learner.averaged.statistics
        last = served.score(split, dataset.schema, statistics, self.pipe.heartbeat, self.objective)
        to_beat = self.objective.value(last)
        value = scores["validation"].value
        if value is not None and self.objective.improves(value, to_beat, _ROUNDING):
            return True
        self.pipe.say(f"Not published: {figure(value)} does not beat {figure(to_beat)}.")
        return False

    def _publish(
        self, state: LoopState, dataset: Dataset, scores: dict[str, Result], weights: Weights
    ) -> Path:
        record = self.record
        network = self.learner.averaged
        training = dataset.splits["training"]
        member = Member(
            trial=record.trial, weight=1.0, params=record.params, n_parameters=network.n_parameters
        )
        chosen = record.predecessor or scores.get("validation")
        card = Card(
            origin=self.folder.out.name,
            members=[member],
            scores=scores,
            constant={},
            generation=Generation(
                rows_trained=state.rows_seen, data_rows=training.n_rows, weights=weights
            ),
            fingerprint=self.watcher.fingerprint(),
            thresholds=chosen.thresholds if chosen else {},
            residuals=self._residuals(dataset),
            is_refit=self.watcher.trains_on_validation,
            has_learnt_test=record.has_learnt_test,
            teacher=record.teacher.weights if record.teacher else {},
            settings=record.settings,
            precision=record.precision,
            min_rows=record.min_rows,
            data_schema=record.data_schema,
            statistics=network.statistics,
        )
        rows = choose_rows(record.data_schema, next(training.blocks()))
        with atomic.scratch_beside(self.folder.path / "generation") as scratch:
            kept = TrialFolder(scratch)
            self.session.writer.save_trial(self.learner.predict(rows), kept)
            write_history(state.progress.history, kept.history)
            self.pipe.heartbeat()
            if record.predecessor:
                latency_ms = time_request(record, self.session.writer, kept, rows, training)
                card = card.model_copy(update={"latency_ms": latency_ms})
            kind = formats.named(record.settings.train.format)
            return publish(Bundle(card, [kept], rows), kind, self.out)

    def _remove_old(self) -> None:
        if n_kept := self.record.settings.train.keep_generations:
            # A numbered folder that the user has put here is no generation.
            own = [x for x in versions_in(self.out) if _is_generation(x)]
            for version in own[:-n_kept]:
                with atomic.scratch_beside(self.out / "version") as hidden:  # Removal is atomic.
                    version.rename(hidden)


def _is_generation(version: Path) -> bool:
    with suppress(HparamError):
        return Card.load(version / CARD).generation is not None
    return False
