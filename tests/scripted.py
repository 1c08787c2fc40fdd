"""The real coordinator and database, with scripted workers in place of training."""

from collections import deque
from pathlib import Path
from unittest import mock

import hparam
from hparam.runs.protocol import Evaluated, Finished
from hparam.study.records import Result, StudyRecord, TrialRecord
from tests import builders

ROWS_PER_EPOCH = 300
SHORT = {"max_epochs": 36}
"""A schedule whose screening ends at epoch 4, which the script reaches."""


class ScriptedPool:
    """A trial reports its width as its value for 15 epochs, or until its screening ends.

    `mishap` may return other events.
    """

    size = 1

    def __init__(self, mishap=lambda task: None, stop="converged", value=lambda x: float(x.width)):
        self._stop, self._value = stop, value
        self.tasks, self._mishap, self._verdicts = [], mishap, deque()

    def close(self):
        pass

    @property
    def attempts(self):
        return [(task.number, int(task.attempt.path.name)) for task in self.tasks]

    def submit(self, task):
        self.tasks.append(task)
        self._events = self._train(task)

    def poll(self):
        return self.tasks[-1], next(self._events)

    def send(self, _, verdict):
        self._verdicts.append(verdict)

    def _train(self, task):
        value, stop, history = self._value(task.params), self._stop, "rows_seen,value\n"
        screening_rows = StudyRecord.load(task.study.record).budget.screening_rows
        for epoch in range(16):
            rows_seen = epoch * ROWS_PER_EPOCH
            history += f"{rows_seen},{value}\n"
            yield Evaluated(rows_seen=rows_seen, best=value, batch_size=1, learning_rate=1)
            if self._verdicts.popleft().prune:
                stop = "pruned"
                break
            if epoch == 2:
                yield from self._mishap(task) or ()
            if task.entry.length is None and (rows_seen >= screening_rows or epoch == 15):
                stop = "paused"
                break

        record = TrialRecord(
            **dict(task.entry),
            seed=task.seed,
            stop=stop,
            validation=Result(value=value, metrics={"y": {"rmse": value}}),
            best_epoch=0,
            epochs=epoch,
            seconds=0,
            n_parameters=1,
            latency_ms=1,
            started=task.number,
            ended=task.number + 1,
        )
        record.save(task.attempt.result.record)
        task.attempt.result.history.write_text(history)
        yield Finished(record)


def search(name="study", pool=None, parent=None, data=None, target=(), **settings):
    if data is None and not parent:
        data = builders.regression(Path("data.m"))
    with (
        mock.patch("hparam.searching.run.LocalPool", return_value=pool or ScriptedPool()),
        mock.patch("hparam.searching.run.conclude"),
    ):
        return hparam.search(data, study=name, from_study=parent, target=target, settings=settings)


def outcomes(study):
    return [(trial.params, trial.state, trial.value, trial.epochs) for trial in study.trials]
