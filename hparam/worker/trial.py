"""Runs one trial: builds its model, trains it, and saves its best weights as a SavedModel."""

import math
import sys
import time
from dataclasses import replace
from functools import partial

from hparam.base import atomic
from hparam.exporting.signature import SIGNATURE, Signature
from hparam.policy.schedule import EPOCHS, ScheduleState, Stop
from hparam.runs.protocol import Evaluated, Saved, TrainTask
from hparam.study.folders import TrialFolder
from hparam.study.history import write_history
from hparam.study.records import Result, TrialRecord
from hparam.training.feed import Splits
from hparam.training.loop import Limits, LoopState, Progress
from hparam.worker.context import open_context
from hparam.worker.hooks import hooks_for
from hparam.worker.pipe import CoordinatorPipe
from hparam.worker.session import Session
from hparam.worker.timing import time_request, time_untrained


class TrialRun:
    """One attempt at a trial. `run` lists the steps, and the methods follow in that order."""

    def __init__(self, task: TrainTask, pipe: CoordinatorPipe) -> None:
        self._task = task
        self._pipe = pipe
        self._context = open_context(task.study)
        self._record = self._context.record
        self._settings = self._record.settings
        self._started = time.time()
        self._latency_ms: float | None = None

    def run(self) -> TrialRecord:
        """Train the trial, and write its result into the attempt's folder."""
        task, context, settings = self._task, self._context, self._settings

        # Neither size nor latency depends on the weights, so a model over a limit is never trained.
        if n_parameters := context.size_if_too_large(task.params, task.functions):
            return self._refuse(Stop.TOO_LARGE, n_parameters, latency_ms=None)

        session = context.new_session(task.params, task.functions, task.seed)
        session.learner.predict(context.study.probe)  # Tracing must not count as evaluating.
        building_seconds = time.time() - self._started

        if settings.max_latency_ms:
            beside, probe = task.attempt.result.path, context.study.probe
            self._latency_ms = time_untrained(
                self._record, session, beside, probe, context.sample_rows
            )
            if self._latency_ms > settings.max_latency_ms:
                n_parameters = session.learner.averaged.n_parameters
                return self._refuse(Stop.TOO_SLOW, n_parameters, self._latency_ms)

        splits = context.splits()
        cost = context.relative_cost(session.learner, task.functions)
        screening_rows = self._record.budget.rows_screened(cost, self._record.plan, settings)
        limits = self._limits(splits, self._rows_allowed(cost), building_seconds)
        if task.entry.length is None:
            seconds = task.screening_seconds
            limits = replace(limits, pause_rows=screening_rows, pause_seconds=seconds)
        progress, stop = self._train(session, splits, limits, screening_rows)
        return self._save_result(session, progress, stop, limits)

    def _refuse(self, stop: Stop, n_parameters: int, latency_ms: float | None) -> TrialRecord:
        """Record a trial that is over a serving limit. It has no model and no score."""
        record = TrialRecord(
            **dict(self._task.entry),
            seed=self._task.seed,
            stop=stop,
            validation=Result(value=None, metrics={}),
            best_epoch=0,
            epochs=0,
            share_of_course=0,
            seconds=0,
            n_parameters=n_parameters,
            latency_ms=latency_ms,
            started=self._started,
            ended=time.time(),
        )
        with atomic.drafting(self._task.attempt.result.path) as draft:
            record.save(TrialFolder(draft).record)
        return record

    def _rows_allowed(self, relative_cost: float) -> int:
        """Return the rows of the trial's whole course. Until it is screened, that is the most."""
        task, settings, plan = self._task, self._settings, self._record.plan
        if not (task.params.length or settings.has_budget):
            return math.ceil((plan.settings.max_epochs or EPOCHS) * plan.rows_per_epoch)
        if length := task.params.length or task.entry.length:
            return self._record.budget.rows_allowed(length, relative_cost, plan)
        return plan.max_rows

    def _limits(self, splits: Splits, max_rows: int, building_seconds: float) -> Limits:
        """Return the limits of the trial's course, which leave time for what follows it."""
        task, context = self._task, self._context

        # After its last step, a trial is evaluated, exported, run on the sample, and maybe scored
        # on all the validation rows and tested.
        later = ["validation", "test"] if self._record.evaluates_on_sample else ["test"]
        n_predicted = context.sample_rows.n_rows
        n_predicted += sum(x.n_rows for name, x in context.dataset.splits.items() if name in later)
        return Limits(
            max_rows=max_rows,
            deadline=(task.deadline or math.inf) - 2 * building_seconds,
            closing_evaluations=1 + n_predicted / splits.validation.n_rows,
        )

    def _train(
        self, session: Session, splits: Splits, limits: Limits, screening_rows: int
    ) -> tuple[Progress, Stop]:
        """Train on `splits`, and leave the learner with the weights of its best evaluation."""
        task, context = self._task, self._context

        def save_checkpoint(state: LoopState) -> None:
            context.watch.check()
            session.checkpointer.save(state, task.attempt.checkpoint)
            self._pipe.send(Saved(state.rows_seen))

        tensorboard = task.study.tensorboard / task.study.trial(task.number, task.params).path.name
        hooks = hooks_for(self._settings, task.functions, task.params, tensorboard)
        heartbeat = partial(session.between_blocks, self._pipe, save_checkpoint)
        hooks.append(self._report)
        loop = session.loop(hooks=hooks, limits=limits, heartbeat=heartbeat)
        state = self._restore(session)
        if state is None:
            state = loop.begin(splits, task.params.learning_rate, context.untrained_scores)
        self._started -= state.seconds  # The record shows a resumed trial as one unbroken span.
        if not self._settings.code.model:
            context.untrained_scores = state.progress.history[0].scores

        stop = loop.run(state, splits, evaluate_at=screening_rows)
        if stop == Stop.PAUSED:
            save_checkpoint(state)
        session.learner.averaged.set_weights(state.best_weights)
        return state.progress, stop

    def _report(self, progress: Progress, schedule: ScheduleState) -> ScheduleState:
        """Report an evaluation, and stop if the dashboard has ended the trial."""
        evaluated = Evaluated(
            rows_seen=progress.history[-1].rows_seen,
            best=progress.best.value,
            batch_size=schedule.batch_size,
            learning_rate=schedule.learning_rate,
        )
        if self._pipe.ask(evaluated).prune and schedule.stop in (None, Stop.PAUSED):
            return replace(schedule, stop=Stop.PRUNED)
        return schedule

    def _restore(self, session: Session) -> LoopState | None:
        """Load the checkpoint of an earlier attempt, if there is one that can be used."""
        path = self._task.checkpoint
        if path is None:
            return None
        try:
            state = session.checkpointer.restore(path).loop
        except ValueError as error:
            print(f"{path} cannot be used: {error}. The trial starts over.", file=sys.stderr)
            return None
        if state.schedule.stop == Stop.PAUSED and self._task.entry.length:
            state.schedule = replace(state.schedule, stop=None)
        return state

    def _save_result(
        self, session: Session, progress: Progress, stop: Stop, limits: Limits
    ) -> TrialRecord:
        """Write the model, its predictions, its history and its record. All appear at once."""
        context, learner = self._context, session.learner
        scores = progress.best.scores
        is_cut_short = stop in (Stop.PAUSED, Stop.PRUNED)
        if self._record.evaluates_on_sample and not (is_cut_short or stop.disqualifies):
            split = context.dataset.splits["validation"]
            scores = learner.score(split, self._pipe.heartbeat, session.objective)
        result = Result.of(scores, session.objective)

        with atomic.drafting(self._task.attempt.result.path) as draft:
            folder = TrialFolder(draft)
            self._export(session, folder)
            Signature.of(self._record.data_schema, result.thresholds).save(folder.model / SIGNATURE)
            context.save_predictions(learner.predict, folder.predictions, self._pipe.heartbeat)
            write_history(progress.history, folder.history)
            record = TrialRecord(
                **dict(self._task.entry),
                seed=self._task.seed,
                stop=stop,
                validation=result,
                best_epoch=progress.best.epoch,
                epochs=progress.history[-1].epoch,
                share_of_course=progress.history[-1].rows_seen / limits.max_rows,
                seconds=progress.history[-1].seconds,
                n_parameters=learner.averaged.n_parameters,
                latency_ms=self._latency_ms,
                started=self._started,
                ended=time.time(),
            )
            record.save(folder.record)
        return record

    def _export(self, session: Session, folder: TrialFolder) -> None:
        """Save a SavedModel. Time a request, unless that has been done."""
        probe, split = self._context.study.probe, self._context.sample_rows
        session.writer.save_trial(session.learner.predict(probe), folder)
        if self._latency_ms is None:
            self._latency_ms = time_request(self._record, session.writer, folder, probe, split)
