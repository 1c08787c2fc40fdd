"""Trains one configuration for long, with a trial's loop, checkpoints and export.

Between two evaluations it takes in new data, publishes what is due, and waits if it has to.
"""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hparam.base.durations import duration
from hparam.base.errors import HparamError, listing
from hparam.base.messages import figure
from hparam.data.dataset import Dataset
from hparam.export import savedmodel
from hparam.models.network import Blueprint, Tensors
from hparam.policy.schedule import ScheduleState, Stop
from hparam.schema.statistics import Statistics
from hparam.study.history import Journal, Row
from hparam.study.protocol import LongTask
from hparam.study.records import TrainingRecord
from hparam.training.checkpoint import Checkpointer
from hparam.training.feed import feed
from hparam.training.learner import Learner
from hparam.training.loop import Limits, Loop, LoopState, Progress
from hparam.training.replicas import Replicas
from hparam.worker import hooks
from hparam.worker.long_run.checkpoint_store import CheckpointStore
from hparam.worker.long_run.data_watcher import DataWatcher
from hparam.worker.long_run.generations import series_of
from hparam.worker.pipe import CoordinatorPipe

_LOOKING_SECONDS = 0.5
_SAYING_SECONDS = 10
_CLEAR_LOSS = 0.02


class LongRun:
    def __init__(self, task: LongTask, pipe: CoordinatorPipe) -> None:
        self._task, self._pipe, self._folder = task, pipe, task.folder
        self._replicas = replicas = Replicas.assemble()
        self._record = record = replicas.from_chief(lambda: TrainingRecord.load(task.folder.record))
        self._settings = settings = record.settings

        self._plan = record.plan.for_replicas(replicas.n_replicas)
        if self._settings.sets_training_length:
            endless = self._plan.settings.model_copy(update={"max_epochs": 1e18})
            self._plan = self._plan.model_copy(update={"settings": endless})
        self._max_rows = math.ceil((settings.train.epochs or 1e18) * self._plan.rows_per_epoch)
        self._rows_per_export = settings.train.rows_per_export or record.rows_per_export

        self._watcher = DataWatcher(task.folder, record, replicas, pipe)
        self._learner = self._new_learner()
        self._checkpointer = Checkpointer(
            self._learner, settings.seed, settings.checkpoint_interval
        )
        self._checkpoints = CheckpointStore(
            task.folder,
            self._checkpointer,
            settings.train,
            replicas,
            pipe,
            Journal(task.folder.history),
        )
        self._series = series_of(task.folder, record, self._learner, pipe)
        self._feed: tuple[object, Iterator[Tensors]] | None = None
        self._last_said = -math.inf

    def run(self) -> None:
        state = self._restore()
        dataset = self._wait_for_data(state)
        self._learner.measure_on(dataset.splits["training"])
        loop = self._loop(dataset, self._rewind_history(state) if state else [])
        state = state or self._begin(loop)

        while not self._is_over(state):
            self._publish_if_due(state, dataset)
            if self._settings.train.follow:
                before, dataset = dataset, self._wait_for_data(state)
                if dataset is not before:
                    self._switch(loop, state, dataset)
            if not self._is_over(state):
                loop.advance(state, self._next_stretch(loop, state, dataset))
                self._checkpoints.note_evaluation(state)
                self._say_progress(state)

        if state.schedule.stop == Stop.DIVERGED:
            self._checkpoints.forget_after(state.progress.history[-2].rows_seen)
            raise HparamError(
                f"Training diverged after {state.rows_seen:,} rows. Run it again with a lower "
                "train.rate_multiplier, to carry on from a checkpoint before that."
            )
        self._publish_if_due(state, dataset)
        self._save(state)
        self._warn_if_past_best(state)
        self._replicas.disband()

    def _new_learner(self) -> Learner:
        record, code, functions = self._record, self._settings.code, self._task.functions
        statistics, build = Statistics.load(self._folder.statistics), functions.optional(code.model)
        return Learner(
            Blueprint(record.data_schema, statistics, record.params, build),
            self._settings.optimizer,
            seed=self._settings.seed,
            losses={head: functions.load(name) for head, name in code.losses.items()},
            replicas=self._replicas,
        )

    def _restore(self) -> LoopState | None:
        if (restored := self._checkpoints.restore()) is None:
            return None
        state, intake = restored
        self._pipe.say(f"Carrying on from {state.rows_seen:,} rows trained.")
        self._watcher.intake = intake or self._watcher.intake
        if self._settings.sets_training_length:
            state.schedule = replace(state.schedule, stop=None)
        return state

    def _rewind_history(self, state: LoopState) -> list[Row]:
        """Return the history so far. Other processes than the chief need it only for hooks."""
        rows = self._checkpoints.rewind_history(state) if self._replicas.is_chief else []
        return self._replicas.from_chief(lambda: rows) if self._settings.code.hooks else rows

    def _begin(self, loop: Loop) -> LoopState:
        if source := self._record.first_weights:
            unmatched = savedmodel.load_weights(self._learner.averaged, Path(source))
            self._learner.start_from_average()
            n_loaded = len(self._learner.averaged.named_weights) - len(unmatched)
            fresh = f" These have no match, and start fresh: {listing(unmatched, 40)}."
            self._pipe.say(
                f"Took {n_loaded} weight arrays from {source}.{fresh if unmatched else ''}"
            )

        state = loop.begin(self._record.params.learning_rate)
        self._checkpoints.note_evaluation(state)
        self._save(state)
        return state

    def _loop(self, dataset: Dataset, earlier: list[Row]) -> Loop:
        def go_on(_: Progress, schedule: ScheduleState) -> ScheduleState:
            is_early = self._settings.sets_training_length and schedule.stop == Stop.CONVERGED
            return replace(schedule, stop=None) if is_early else schedule

        functions, params = self._task.functions, self._record.params
        own = [
            hooks.calling(functions.load(name), params, earlier)
            for name in self._settings.code.hooks
        ]
        if self._settings.tensorboard and self._replicas.is_chief:
            own.append(hooks.writing_scalars(self._folder.path / "tensorboard", earlier))
        return Loop(
            learner=self._learner,
            validation=dataset.splits.get("validation") or dataset.validation_sample(),
            watched=dataset.watched_splits,
            plan=self._plan,
            objective=self._record.objective,
            hooks=[go_on, *own],
            limits=Limits(max_rows=self._max_rows, deadline=self._deadline),
            heartbeat=self._between_blocks,
        )

    @cached_property
    def _deadline(self) -> float:
        return self._replicas.from_chief(lambda: self._task.deadline or math.inf)

    def _is_over(self, state: LoopState) -> bool:
        is_long_enough = state.rows_seen >= self._max_rows and state.interval.n_rows == 0
        return bool(state.schedule.stop) or is_long_enough

    def _wait_for_data(self, state: LoopState | None) -> Dataset:
        """Return once there is data, and credit to train on it. Or once the time is up."""
        watcher, rows_seen, has_waited = self._watcher, state.rows_seen if state else 0, False
        # A resumed run must first be able to evaluate and to publish, which take no credit.
        needs_credit = watcher.dataset is not None and not (state and state.interval.is_over)
        while True:
            is_there = watcher.refresh(rows_seen)
            is_spent = needs_credit and rows_seen >= watcher.intake.allowed_rows
            if is_there and watcher.dataset and not is_spent:
                return watcher.dataset

            if state and not has_waited:
                self._save(state)
                if is_there:
                    self._pipe.say(f"Waiting for new rows, with {rows_seen:,} trained.")
            has_waited = True
            self._pipe.heartbeat()
            self._leave_if_asked(None)
            if self._replicas.from_chief(time.time) > self._deadline:
                if not (state and watcher.dataset):
                    raise HparamError(f"The time is up, and {self._record.data} never came.")
                state.schedule = replace(state.schedule, stop=Stop.TIME)
                return watcher.dataset
            time.sleep(_LOOKING_SECONDS)

    def _switch(self, loop: Loop, state: LoopState, now: Dataset) -> None:
        loop.validation = now.splits.get("validation") or now.validation_sample()
        loop.watched = now.watched_splits
        self._learner.measure_on(now.splits["training"])
        # New rows may bring gains again, and a new validation split has other scores.
        state.schedule = replace(state.schedule, best=None, stale_evaluations=0, recent_losses=())

    def _next_stretch(self, loop: Loop, state: LoopState, dataset: Dataset) -> Iterator[Tensors]:
        """Set the loop's rate and its next pause, and return the blocks that lead there."""
        train, intake, rows_seen = self._settings.train, self._watcher.intake, state.rows_seen
        export = self._rows_per_export * (rows_seen // self._rows_per_export + 1)
        cooldown = export - round(train.cooldown_share * self._rows_per_export)
        credit_end = intake.allowed_rows if train.follow else 0
        pause_at = min(x for x in (export, cooldown, credit_end, self._max_rows) if x > rows_seen)

        cooling = train.cooldown_factor if rows_seen >= cooldown else 1
        loop.rate_factor = train.rate_multiplier * cooling
        loop.plan = self._plan.model_copy(update={"pause_at": pause_at})
        if self._feed is None or self._feed[0] != (pause_at, intake):
            training = dataset.splits["training"]
            blocks = feed(
                training,
                dataset.schema,
                loop.plan,
                seed=self._settings.seed,
                fits_in_memory=training.n_rows <= self._record.most_cached_rows,
                augment=self._task.functions.optional(self._settings.code.augment),
                start=rows_seen,
                origin=intake.origin,
                replicas=self._replicas,
            )
            self._feed = (pause_at, intake), blocks
        return self._feed[1]

    def _publish_if_due(self, state: LoopState, dataset: Dataset) -> None:
        """The checkpoint comes first, so that no generation is ever ahead of it."""
        step = 1 if self._is_over(state) else self._rows_per_export
        for series in self._series if state.interval.n_rows == 0 else ():
            if state.rows_seen // step > series.offered_rows // step:
                self._save(state)
                series.offer(state, dataset, self._watcher.check)

    def _between_blocks(self, state: LoopState | None) -> None:
        self._pipe.heartbeat()
        self._pipe.has_work_to_save = state is not None
        if state and self._checkpointer.lags(state) and self._checkpointer.is_due():
            self._save(state)
        # The processes of a team score different numbers of blocks, so they cannot confer then.
        if state and not (state.interval.is_over and self._replicas.n_processes > 1):
            self._leave_if_asked(state)

    def _leave_if_asked(self, unsaved: LoopState | None) -> None:
        if any(self._replicas.gather(self._pipe.is_asked_to_leave)):
            if unsaved and self._checkpointer.lags(unsaved):
                self._save(unsaved)
            self._replicas.disband()
            self._pipe.leave()

    def _save(self, state: LoopState) -> None:
        self._watcher.check()
        self._checkpoints.save(state, self._watcher.intake)

    def _say_progress(self, state: LoopState) -> None:
        if time.monotonic() - self._last_said < _SAYING_SECONDS:
            return
        self._last_said, latest = time.monotonic(), state.progress.history[-1]
        split = "validation" if self._record.has_validation else "training"
        self._pipe.say(
            f"Epoch {figure(latest.epoch, 4)} after {duration(latest.seconds)}: {split} "
            f"{self._record.objective.name} {figure(latest.value)}, batch {latest.batch_size}, "
            f"rate {latest.learning_rate:.2g}"
        )

    def _warn_if_past_best(self, state: LoopState) -> None:
        train, best, latest = self._settings.train, state.progress.best, state.progress.history[-1]
        is_comparable = self._record.has_validation and not (train.follow or train.only_if_better)
        if is_comparable and self._record.objective.improves(best.value, latest.value, _CLEAR_LOSS):
            self._pipe.say(
                f"Validation was best at epoch {figure(best.epoch, 4)}, with {figure(best.value)}, "
                f"and ended at {figure(latest.value)}. Train less, or set train.only_if_better.",
                logging.WARNING,
            )
