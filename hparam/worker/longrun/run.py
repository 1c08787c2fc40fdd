"""Runs `hparam train`: trains one configuration for a long time, and publishes it as it goes.

It uses the same session as a trial, but takes the loop one evaluation at a time. Between two
evaluations it publishes what is due, loads new data, and waits for data if it has to.
"""

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from hparam.base.durations import duration
from hparam.base.errors import HparamError, listing, option
from hparam.base.messages import figure
from hparam.data.dataset import Dataset
from hparam.exporting import savedmodel
from hparam.policy.schedule import Stop, forget_scores
from hparam.runs.protocol import LongTask
from hparam.schema.statistics import Statistics
from hparam.study.records import TrainingRecord
from hparam.training.feed import Splits
from hparam.training.loop import Hook, Limits, Loop, LoopState
from hparam.training.replicas import Replicas
from hparam.worker.hooks import hooks_for, replaying
from hparam.worker.longrun.checkpoint_store import CheckpointStore
from hparam.worker.longrun.data_watcher import DataWatcher
from hparam.worker.longrun.generations import Generations
from hparam.worker.longrun.lessons import Lessons
from hparam.worker.longrun.sizing import Sizing
from hparam.worker.pipe import CoordinatorPipe
from hparam.worker.session import Session

_POLL_SECONDS = 0.5
_PROGRESS_SECONDS = 10


class LongRun:
    """One process's part in a long run. With several, all take the same steps in the same order."""

    def __init__(self, task: LongTask, pipe: CoordinatorPipe) -> None:
        self._task = task
        self._pipe = pipe
        self._replicas = replicas = Replicas.connect()
        self._record = record = replicas.from_chief(lambda: TrainingRecord.load(task.folder.record))
        self._settings = settings = record.settings

        epochs = settings.train.epochs
        self._limits = Limits(
            max_rows=math.ceil(epochs * record.plan.rows_per_epoch) if epochs else math.inf,
            deadline=replicas.from_chief(lambda: task.deadline),
            schedule_may_stop=not settings.sets_training_length,
        )
        self._rows_per_export = settings.train.rows_per_export or record.rows_per_export

        self._watcher = DataWatcher(task.folder, record, replicas, pipe)
        statistics = Statistics.load(task.folder.statistics)
        if record.teacher and not record.teacher.is_student_sized:
            dataset = self._watcher.refresh(0)
            assert dataset
            sizing = Sizing(task.folder, record, statistics, task.functions, dataset, pipe)
            self._record = record = replicas.from_chief(sizing.settle)

        self._session = session = Session(
            record,
            statistics,
            record.params,
            plan=record.plan,
            functions=task.functions,
            seed=settings.seed,
            replicas=replicas,
            is_student=bool(record.teacher),
        )
        self._lessons = (
            Lessons(record.teacher, record, session, pipe.heartbeat) if record.teacher else None
        )
        self._checkpoints = CheckpointStore(
            task.folder, session.checkpointer, settings.train, replicas, pipe
        )
        self._series = [
            Generations(task.folder, record, session, self._watcher, pipe, weights, self._lessons)
            for weights in ("averaged", "raw")
            if settings.train.weights in (weights, "both")
        ]
        self._last_progress = -math.inf

    def run(self) -> None:
        """Train from the newest checkpoint, or from the start, until the run is over."""
        state = self._restore()
        dataset = self._wait_for_data(state)
        splits = self._splits_of(dataset)
        heartbeat = partial(self._session.between_blocks, self._pipe, self._save)
        hooks = self._hooks(state)
        loop = self._session.loop(hooks=hooks, limits=self._limits, heartbeat=heartbeat)
        state = state or self._begin(loop, splits)
        if state.rows_seen == 0 and self._is_time_up():
            raise HparamError(
                "The time was too short: it was up before training began, and nothing is "
                f"published. Raise {option('time')}, and run it again."
            )

        while not self._is_over(state):
            self._publish_if_due(state, dataset)
            newest = self._wait_for_data(state) if self._settings.train.follow else dataset
            if newest is not dataset:
                dataset = newest
                splits = self._splits_of(dataset)
                state.schedule = forget_scores(state.schedule)
            if self._lessons:
                splits = self._lessons.due(splits, state.rows_seen)
            if not self._is_over(state):
                self._advance(loop, state, splits)

        if state.schedule.stop == Stop.DIVERGED:
            self._checkpoints.remove_after(state.progress.history[-2].rows_seen)
            raise HparamError(
                f"Training diverged after {state.rows_seen:,} rows. Run it again with a lower "
                "train.rate_multiplier, and it resumes from a checkpoint before that."
            )
        self._publish_if_due(state, dataset)
        self._save(state)
        self._replicas.finish()

    def _restore(self) -> LoopState | None:
        """Load the newest usable checkpoint, if there is one."""
        checkpoint = self._checkpoints.restore()
        if checkpoint is None:
            return None
        state = checkpoint.loop
        self._pipe.say(f"Resuming from {state.rows_seen:,} rows trained.")
        self._watcher.state = checkpoint.intake or self._watcher.state
        if self._settings.sets_training_length:
            # The limit that ended the last run may have been raised since.
            state.schedule = replace(state.schedule, stop=None)
        return state

    def _wait_for_data(self, state: LoopState | None) -> Dataset:
        """Return the data when there is credit to train on it, or when the time is up."""
        watcher = self._watcher
        rows_seen = state.rows_seen if state else 0
        # A resumed run must first be able to evaluate and to publish, which take no credit.
        is_evaluation_due = state and state.interval.is_over
        needs_credit = watcher.dataset and not is_evaluation_due
        has_waited = False
        while True:
            dataset = watcher.refresh(rows_seen)
            lacks_credit = needs_credit and rows_seen >= watcher.state.allowed_rows
            if dataset and not lacks_credit:
                return dataset

            if state and not has_waited:
                self._save(state)
                if dataset:
                    self._pipe.say(f"Waiting for new rows, with {rows_seen:,} trained.")
            has_waited = True

            self._pipe.heartbeat()
            if self._session.is_asked_to_leave(self._pipe):
                self._replicas.finish()
                self._pipe.leave()
            if self._is_time_up():
                if not (state and watcher.dataset):
                    raise HparamError(
                        "The time is up, and there is still no usable data at "
                        f"{self._record.data}. Check the path, or raise {option('time')}."
                    )
                state.schedule = replace(state.schedule, stop=Stop.TIME)
                return watcher.dataset
            time.sleep(_POLL_SECONDS)

    def _splits_of(self, dataset: Dataset) -> Splits:
        fits_in_memory = dataset.splits["training"].n_rows <= self._record.max_cached_rows
        return Splits.of(dataset, fits_in_memory=fits_in_memory, origin=self._watcher.state.origin)

    def _hooks(self, restored: LoopState | None) -> list[Hook]:
        """Return what runs after each evaluation. The hooks start with the history so far."""
        settings, replicas = self._settings, self._replicas
        history = []
        if restored and replicas.is_chief:
            history = self._checkpoints.rewind_history(restored)
        if restored and settings.code.hooks:  # They run in every process.
            history = replicas.gather(history)[0]

        tensorboard = self._task.folder.path / "tensorboard" if replicas.is_chief else None
        hooks = hooks_for(settings, self._task.functions, self._record.params, tensorboard, history)
        if refit := self._record.refit:  # Last, so that it overrules the others.
            hooks.append(replaying(refit.replay, self._record.plan, replicas.n_replicas))
        return hooks

    def _begin(self, loop: Loop, splits: Splits) -> LoopState:
        """Load the weights of `--from`, if any. Then make the first evaluation and checkpoint."""
        if source := self._record.first_weights:
            learner = self._session.learner
            n_folds = self._record.first_weights_folds
            unmatched = savedmodel.load_weights(learner.averaged, Path(source), 0, n_folds)
            learner.start_from_average()
            if n_folds > 1:  # The totals of an export's target encoding are of every fold's rows.
                learner.count_targets(splits.training)
                learner.prepare_to_predict(splits.training)
            n_loaded = len(learner.averaged.named_weights) - len(unmatched)
            message = f"Took {n_loaded} weight arrays from {source}."
            if unmatched:
                message += f" These have no match, and start fresh: {listing(unmatched, 40)}."
            self._pipe.say(message)
            self._series[0].keep_start()

        state = loop.begin(splits, self._record.params.learning_rate)
        self._checkpoints.record_evaluation(state)
        self._save(state)
        return state

    def _is_time_up(self) -> bool:
        return self._replicas.from_chief(time.time) > self._limits.deadline

    def _is_over(self, state: LoopState) -> bool:
        is_long_enough = state.rows_seen >= self._limits.max_rows and state.interval.n_rows == 0
        return bool(state.schedule.stop) or is_long_enough

    def _publish_if_due(self, state: LoopState, dataset: Dataset) -> None:
        """Offer a generation after every `rows_per_export` rows, and at the end of the run."""
        if state.interval.n_rows:  # The run was resumed between two evaluations.
            return
        is_last = self._is_over(state)
        period = 1 if is_last else self._rows_per_export  # At the end, any further row counts.
        for series in self._series:
            if state.rows_seen // period > series.offered_rows // period:
                self._save(state)  # First, so that no generation is ahead of the checkpoints.
                series.offer(state, dataset, is_last=is_last)

    def _advance(self, loop: Loop, state: LoopState, splits: Splits) -> None:
        """Train up to the next evaluation, and record it."""
        train, rows_seen = self._settings.train, state.rows_seen
        export_at = self._rows_per_export * (rows_seen // self._rows_per_export + 1)
        cooldown_at = export_at - round(train.cooldown_share * self._rows_per_export)
        credit_ends_at = self._watcher.state.allowed_rows if train.follow else 0
        pauses = (export_at, cooldown_at, credit_ends_at, self._limits.max_rows)
        cooldown = train.cooldown_factor if rows_seen >= cooldown_at else 1

        loop.advance(
            state,
            splits,
            pause_at=int(min(row for row in pauses if row > rows_seen)),
            rate_factor=train.rate_multiplier * cooldown,
        )
        self._checkpoints.record_evaluation(state)
        self._say_progress(state)

    def _save(self, state: LoopState) -> None:
        self._watcher.check()
        self._checkpoints.save(state, self._watcher.state)

    def _say_progress(self, state: LoopState) -> None:
        if time.monotonic() - self._last_progress < _PROGRESS_SECONDS:
            return
        self._last_progress = time.monotonic()
        latest = state.progress.history[-1]
        split = "validation" if self._record.has_validation else "training"
        self._pipe.say(
            f"Epoch {figure(latest.epoch, 4)} after {duration(latest.seconds)}: {split} "
            f"{self._record.objective.name} {figure(latest.value)}, batch {latest.batch_size}, "
            f"rate {latest.learning_rate:.2g}"
        )
