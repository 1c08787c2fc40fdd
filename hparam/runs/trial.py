"""Trains one trial, and fills its attempt's folder with the best model and its records."""

import math
import shutil
import time

import numpy as np

from hparam.core.functions import Function
from hparam.core.history import write_history
from hparam.core.protocol import TrainTask
from hparam.core.sample import save_predictions
from hparam.core.schedule import Stop
from hparam.core.study_folder import Result, TrialRecord
from hparam.runs import hooks
from hparam.runs.context import Context, open_context
from hparam.serving import savedmodel
from hparam.serving.served import ServedModel
from hparam.training.feed import feed
from hparam.training.learner import Learner
from hparam.training.loop import Hook, Limits, Progress, train


def run_trial(task: TrainTask, ask: hooks.Ask) -> Result:
    trial = _Trial(task, open_context(task.study))
    settings, n_parameters = trial.record.settings, trial.learner.averaged.n_parameters

    # Neither size nor latency depends on the weights, so a model over a limit is never trained.
    latency_ms = trial.latency_ms(trial.export()) if settings.max_latency_ms else None
    excesses = settings.excesses(n_parameters, latency_ms or 0)
    refusals = [hooks.stopping_at_once(Stop(limit)) for limit, x in excesses.items() if x > 0]

    own = [hooks.calling(task.functions.load(name), task.params) for name in settings.code.hooks]
    progress, stop = trial.train([*(refusals[:1] or own), hooks.reporting_to(ask)])

    served = trial.export()
    trial.keep_predictions(served)
    write_history(progress.history, task.folder.history)
    result = Result.of(progress.best.scores, trial.record.objective)
    TrialRecord(
        number=task.number,
        params=task.params,
        seed=task.seed,
        stop=stop,
        validation=result,
        best_epoch=progress.best.epoch,
        epochs=progress.history[-1].epoch,
        seconds=progress.history[-1].seconds,
        n_parameters=n_parameters,
        latency_ms=latency_ms or trial.latency_ms(served),
    ).save(task.folder.record)
    return result


class _Trial:
    def __init__(self, task: TrainTask, context: Context) -> None:
        started = time.perf_counter()
        self._task, self._context, self.record = task, context, context.record
        code = self.record.settings.code

        self._build = self._function(code.model)
        self.learner = Learner(
            context.blueprint(task.params, self._build),
            context.dataset.splits["training"],
            self.record.settings.optimizer,
            seed=task.seed,
            losses={head: task.functions.load(name) for head, name in code.losses.items()},
        )
        self._building_seconds = time.perf_counter() - started

    def train(self, all_hooks: list[Hook]) -> tuple[Progress, Stop]:
        record, context, splits = self.record, self._context, self._context.dataset.splits
        blocks = feed(
            splits["training"],
            record.data_schema,
            record.plan,
            seed=self._task.seed,
            fits_in_memory=record.fits_in_memory,
            augment=self._function(record.settings.code.augment),
        )
        progress, stop = train(
            self.learner,
            blocks,
            splits["validation"],
            learning_rate=self._task.params.learning_rate,
            plan=record.plan,
            objective=record.objective,
            hooks=all_hooks,
            limits=self._limits(),
            untrained_scores=context.untrained_scores,
            watched=context.dataset.watched_splits,
        )
        if not self._build:
            context.untrained_scores = progress.history[0].scores
        return progress, stop

    def export(self) -> ServedModel:
        shutil.rmtree(self._task.folder.model, ignore_errors=True)
        savedmodel.save(self.learner.averaged, self._task.folder.model)
        return ServedModel(self._task.folder.model)

    def latency_ms(self, served: ServedModel) -> float:
        split, n_rows = self._context.sample_rows, self.record.settings.latency_batch_size
        rows = split.take(np.arange(n_rows) % split.n_rows)
        return round(served.latency_ms(rows, self.record.data_schema), 3)

    def keep_predictions(self, served: ServedModel) -> None:
        schema = self.record.data_schema
        blocks = [outputs for _, outputs in served.predict(self._context.sample_rows, schema)]
        outputs = {name: np.concatenate([each[name] for each in blocks]) for name in schema.heads}
        save_predictions(self._context.sample.pick(outputs), self._task.folder.predictions)

    def _function(self, name: str | None) -> Function | None:
        return self._task.functions.load(name) if name else None

    def _limits(self) -> Limits:
        settings, plan, splits = (
            self.record.settings,
            self.record.plan,
            self._context.dataset.splits,
        )
        deadline, max_rows = self._task.deadline or math.inf, math.inf

        if settings.prune and settings.sampler != "grid":
            costs = self.learner.cost, self._context.default_cost(self._build)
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
