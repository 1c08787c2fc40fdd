"""Runs one trial: builds its model, trains it, and saves its best weights as a SavedModel."""

import math
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np

from hparam.base import atomic
from hparam.exporting.savedmodel import save_trial_model
from hparam.exporting.served import ServedModel
from hparam.policy.schedule import ScheduleState, Stop
from hparam.study.folders import TrialFolder
from hparam.study.history import write_history
from hparam.study.protocol import Evaluated, Saved, TrainTask
from hparam.study.records import Result, TrialRecord
from hparam.training.feed import Splits
from hparam.training.loop import Limits, LoopState, Progress
from hparam.worker.context import open_context
from hparam.worker.hooks import hooks_for
from hparam.worker.pipe import CoordinatorPipe
from hparam.worker.session import Session


class TrialRun:
    """One attempt at a trial. `run` lists the steps, and the methods follow in that order."""

    def __init__(self, task: TrainTask, pipe: CoordinatorPipe) -> None:
        self._task = task
        self._pipe = pipe
        self._context = open_context(task.study)
        self._record = self._context.record
        self._settings = self._record.settings
        self._started = time.time()

    def run(self) -> TrialRecord:
        """Train the trial, and write its result into the attempt's folder."""
        task, context, settings = self._task, self._context, self._settings

        # Neither size nor latency depends on the weights, so a model over a limit is never trained.
        if n_parameters := context.size_if_too_large(task.params, task.functions):
            return self._refuse(Stop.TOO_LARGE, n_parameters, latency_ms=None)

        has_cost_limit = self._has_cost_limit()
        session = context.new_session(task.params, task.functions, task.seed)
        building_seconds = time.time() - self._started

        latency_ms = None
        if settings.max_latency_ms:
            with atomic.scratch_beside(task.attempt.result.path) as scratch:
                latency_ms = self._measure_latency_ms(self._export(session, TrialFolder(scratch)))
            if latency_ms > settings.max_latency_ms:
                n_parameters = session.learner.averaged.n_parameters
                return self._refuse(Stop.TOO_SLOW, n_parameters, latency_ms)

        splits = Splits.of(context.dataset, fits_in_memory=self._record.fits_in_memory)
        limits = self._limits(session, splits, has_cost_limit, building_seconds)
        progress, stop = self._train(session, splits, limits)
        return self._save_result(session, progress, stop, latency_ms)

    def _refuse(self, stop: Stop, n_parameters: int, latency_ms: float | None) -> TrialRecord:
        """Record a trial that is over a serving limit. It has no model and no score."""
        record = TrialRecord(
            number=self._task.number,
            params=self._task.params,
            seed=self._task.seed,
            stop=stop,
            validation=Result(value=None, metrics={}),
            best_epoch=0,
            epochs=0,
            seconds=0,
            n_parameters=n_parameters,
            latency_ms=latency_ms,
            started=self._started,
            ended=time.time(),
        )
        with atomic.drafting(self._task.attempt.result.path) as draft:
            record.save(TrialFolder(draft).record)
        return record

    def _has_cost_limit(self) -> bool:
        """Return whether a model that costs more than the default one gets fewer rows."""
        context, settings = self._context, self._settings
        if not settings.prune or settings.sampler == "grid":
            return False
        # A default model that is too large to be built gives no cost to compare with.
        return not context.size_if_too_large(context.default_params, self._task.functions)

    def _limits(
        self, session: Session, splits: Splits, has_cost_limit: bool, building_seconds: float
    ) -> Limits:
        """Work out how many rows and how much time the trial may take."""
        context = self._context
        plan = self._record.plan
        deadline = self._task.deadline or math.inf
        max_rows = math.inf

        if has_cost_limit:
            cost = session.learner.cost.per_row(plan.batch_size)
            default_cost = context.default_cost(self._task.functions).per_row(plan.batch_size)
            max_rows = plan.rows_allowed(cost / default_cost)
            if cost > 2 * default_cost and self._settings.time:
                deadline = min(deadline, time.time() + self._settings.time / 2)

        # After its last step, a trial is evaluated, exported, run on the sample, and maybe tested.
        test = context.dataset.splits.get("test")
        n_tested = test.n_rows if test else 0
        n_predicted = context.sample_rows.n_rows + n_tested
        return Limits(
            max_rows=max_rows,
            deadline=deadline - 2 * building_seconds,
            closing_evaluations=1 + n_predicted / splits.validation.n_rows,
        )

    def _train(self, session: Session, splits: Splits, limits: Limits) -> tuple[Progress, Stop]:
        """Train on `splits`, and leave the learner with the weights of its best evaluation."""
        task, context = self._task, self._context

        def save_checkpoint(state: LoopState) -> None:
            context.watch.check()
            session.checkpointer.save(state, task.attempt.checkpoint)
            self._pipe.send(Saved(state.rows_seen))

        tensorboard = task.study.tensorboard / task.study.trial(task.number, task.params).path.name
        hooks = hooks_for(self._settings, task.functions, task.params, tensorboard)
        heartbeat = partial(session.between_blocks, self._pipe, save_checkpoint)
        loop = session.loop(hooks=[*hooks, self._report], limits=limits, heartbeat=heartbeat)
        state = self._restore(session)
        if state is None:
            state = loop.begin(splits, task.params.learning_rate, context.untrained_scores)
        self._started -= state.seconds  # The record shows a resumed trial as one unbroken span.
        if not self._settings.code.model:
            context.untrained_scores = state.progress.history[0].scores

        stop = loop.run(state, splits)
        return state.progress, stop

    def _report(self, progress: Progress, schedule: ScheduleState) -> ScheduleState:
        """Report an evaluation to the coordinator, and stop the trial if that prunes it."""
        evaluated = Evaluated(
            rows_seen=progress.history[-1].rows_seen,
            best=progress.best.value,
            batch_size=schedule.batch_size,
            learning_rate=schedule.learning_rate,
        )
        if self._pipe.ask(evaluated).prune and not schedule.stop:
            return replace(schedule, stop=Stop.PRUNED)
        return schedule

    def _restore(self, session: Session) -> LoopState | None:
        """Load the checkpoint of an earlier attempt, if there is one that can be used."""
        path = self._task.checkpoint
        if path is None:
            return None
        try:
            return session.checkpointer.restore(path).loop
        except ValueError as error:
            print(f"{path} cannot be used: {error}. The trial starts over.", file=sys.stderr)
            return None

    def _save_result(
        self, session: Session, progress: Progress, stop: Stop, latency_ms: float | None
    ) -> TrialRecord:
        """Write the model, its predictions, its history and its record. All appear at once."""
        with atomic.drafting(self._task.attempt.result.path) as draft:
            folder = TrialFolder(draft)
            served = self._export(session, folder)
            self._context.save_predictions(served, folder.predictions, self._pipe.heartbeat)
            write_history(progress.history, folder.history)
            record = TrialRecord(
                number=self._task.number,
                params=self._task.params,
                seed=self._task.seed,
                stop=stop,
                validation=Result.of(progress.best.scores, self._record.objective),
                best_epoch=progress.best.epoch,
                epochs=progress.history[-1].epoch,
                seconds=progress.history[-1].seconds,
                n_parameters=session.learner.averaged.n_parameters,
                latency_ms=latency_ms or self._measure_latency_ms(served),
                started=self._started,
                ended=time.time(),
            )
            record.save(folder.record)
        return record

    def _export(self, session: Session, folder: TrialFolder) -> ServedModel:
        """Save the learner's model as a SavedModel, and load it back."""
        probe_outputs = session.learner.predict(self._context.study.probe)
        save_trial_model(session.learner.averaged, probe_outputs, folder)
        return ServedModel(folder.model)

    def _measure_latency_ms(self, served: ServedModel) -> float:
        sample = self._context.sample_rows
        rows = sample.take(np.arange(self._settings.latency_batch_size) % sample.n_rows)
        return round(served.latency_ms(rows, self._record.data_schema), 3)
