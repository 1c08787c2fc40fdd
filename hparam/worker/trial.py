"""Trains one trial, and fills its attempt's folder with the best model and its records."""

import math
import sys
import time

import numpy as np

from hparam.base import atomic
from hparam.export.keeping import save_trial_model
from hparam.export.served import ServedModel
from hparam.models.network import count_parameters
from hparam.policy.schedule import Stop
from hparam.settings.functions import Functions
from hparam.settings.space import Params
from hparam.study.folders import TrialFolder
from hparam.study.history import write_history
from hparam.study.protocol import Saved, TrainTask
from hparam.study.records import Result, TrialRecord
from hparam.study.sample import load_rows
from hparam.training.checkpoint import Checkpointer
from hparam.training.feed import feed
from hparam.training.loop import Hook, Limits, Loop, LoopState, Progress
from hparam.worker import hooks
from hparam.worker.context import Context, open_context
from hparam.worker.pipe import CoordinatorPipe


def run_trial(task: TrainTask, pipe: CoordinatorPipe) -> TrialRecord:
    context, started = open_context(task.study), time.time()
    settings = context.record.settings

    # Neither size nor latency depends on the weights, so a model over a limit is never trained.
    if n_parameters := _size_if_too_large(context, task.params, task.functions):
        return _refuse(task, Stop.TOO_LARGE, started, n_parameters, None)
    trial, latency_ms = _Trial(task, pipe), None
    n_parameters = trial.learner.averaged.n_parameters
    if settings.max_latency_ms:
        with atomic.scratch_beside(task.attempt.result.path) as scratch:
            latency_ms = trial.latency_ms(trial.export(TrialFolder(scratch)))
        if latency_ms > settings.max_latency_ms:
            return _refuse(task, Stop.TOO_SLOW, started, n_parameters, latency_ms)

    own = [hooks.calling(task.functions.load(name), task.params) for name in settings.code.hooks]
    board = task.study.tensorboard / task.study.trial(task.number, task.params).path.name
    watchers = [hooks.writing_scalars(board)] if settings.tensorboard else []
    progress, stop = trial.train([*own, *watchers, hooks.reporting_to(pipe.ask)])

    with atomic.drafting(task.attempt.result.path) as draft:
        folder = TrialFolder(draft)
        served = trial.export(folder)
        context.keep_predictions(served, folder.predictions, pipe.heartbeat)
        write_history(progress.history, folder.history)
        record = TrialRecord(
            number=task.number,
            params=task.params,
            seed=task.seed,
            stop=stop,
            validation=Result.of(progress.best.scores, trial.record.objective),
            best_epoch=progress.best.epoch,
            epochs=progress.history[-1].epoch,
            seconds=progress.history[-1].seconds,
            n_parameters=n_parameters,
            latency_ms=latency_ms or trial.latency_ms(served),
            started=trial.started,
            ended=time.time(),
        )
        record.save(folder.record)
    return record


def _size_if_too_large(context: Context, params: Params, functions: Functions) -> int | None:
    limit = context.record.settings.max_parameters
    if limit is None:
        return None
    n_parameters = count_parameters(context.blueprint(params, functions))
    return n_parameters if n_parameters > limit else None


def _refuse(
    task: TrainTask, stop: Stop, started: float, n_parameters: int, latency_ms: float | None
) -> TrialRecord:
    """Record a trial that is over a serving limit. It has no model and no score."""
    record = TrialRecord(
        number=task.number,
        params=task.params,
        seed=task.seed,
        stop=stop,
        validation=Result(value=None, metrics={}),
        best_epoch=0,
        epochs=0,
        seconds=0,
        n_parameters=n_parameters,
        latency_ms=latency_ms,
        started=started,
        ended=time.time(),
    )
    with atomic.drafting(task.attempt.result.path) as draft:
        record.save(TrialFolder(draft).record)
    return record


class _Trial:
    def __init__(self, task: TrainTask, pipe: CoordinatorPipe) -> None:
        context, self.started = open_context(task.study), time.time()
        self._task, self._pipe, self._context, self.record = task, pipe, context, context.record
        # A default model that is too large to be built is no yardstick for the others' cost.
        default = Params.at(self.record.search_space.initial_trials[0])
        self._has_yardstick = not _size_if_too_large(context, default, task.functions)
        self.learner = context.learner(task.params, task.functions, seed=task.seed)
        interval = self.record.settings.checkpoint_interval
        self._checkpointer = Checkpointer(self.learner, task.seed, interval)
        self._building_seconds = time.time() - self.started

    def train(self, all_hooks: list[Hook]) -> tuple[Progress, Stop]:
        record, context, splits = self.record, self._context, self._context.dataset.splits
        loop = Loop(
            learner=self.learner,
            validation=splits["validation"],
            plan=record.plan,
            objective=record.objective,
            watched=context.dataset.watched_splits,
            hooks=all_hooks,
            limits=self._limits(),
            heartbeat=self._between_blocks,
        )
        rate = self._task.params.learning_rate
        state = self._restore() or loop.begin(rate, context.untrained_scores)
        self.started -= state.seconds
        if not record.settings.code.model:
            context.untrained_scores = state.progress.history[0].scores

        blocks = feed(
            splits["training"],
            record.data_schema,
            record.plan,
            seed=self._task.seed,
            fits_in_memory=record.fits_in_memory,
            augment=self._task.functions.optional(record.settings.code.augment),
            start=state.rows_seen,
        )
        stop = loop.run(state, blocks)
        return state.progress, stop

    def _restore(self) -> LoopState | None:
        if self._task.checkpoint is None:
            return None
        try:
            return self._checkpointer.restore(self._task.checkpoint)
        except ValueError as error:
            print(
                f"{self._task.checkpoint} is of no use, and is left out: {error}", file=sys.stderr
            )
            return None

    def _between_blocks(self, state: LoopState | None) -> None:
        pipe, checkpointer = self._pipe, self._checkpointer
        pipe.heartbeat()
        pipe.has_work_to_save = state is not None
        must_leave = pipe.is_asked_to_leave
        if state and checkpointer.lags(state) and (must_leave or checkpointer.is_due()):
            self._context.watch.check()
            checkpointer.save(state, self._task.attempt.checkpoint)
            pipe.send(Saved(state.rows_seen))
        if must_leave:
            pipe.leave()

    def export(self, folder: TrialFolder) -> ServedModel:
        save_trial_model(self.learner, load_rows(self._task.study.probe), folder)
        return ServedModel(folder.model)

    def latency_ms(self, served: ServedModel) -> float:
        split, n_rows = self._context.sample_rows, self.record.settings.latency_batch_size
        rows = split.take(np.arange(n_rows) % split.n_rows)
        return round(served.latency_ms(rows, self.record.data_schema), 3)

    def _limits(self) -> Limits:
        settings, plan, splits = (
            self.record.settings,
            self.record.plan,
            self._context.dataset.splits,
        )
        deadline, max_rows = self._task.deadline or math.inf, math.inf

        if settings.prune and settings.sampler != "grid" and self._has_yardstick:
            costs = self.learner.cost, self._context.default_cost(self._task.functions)
            own, default = (cost.per_row(plan.batch_size) for cost in costs)
            max_rows = plan.rows_allowed(own / default)
            if own > 2 * default and settings.time:
                deadline = min(deadline, time.time() + settings.time / 2)

        # After its last step, a trial is evaluated, exported, run on the sample, and maybe tested.
        n_tested = splits["test"].n_rows if "test" in splits else 0
        n_predicted = self._context.sample_rows.n_rows + n_tested
        return Limits(
            max_rows=max_rows,
            deadline=deadline - 2 * self._building_seconds,
            closing_evaluations=1 + n_predicted / splits["validation"].n_rows,
        )
