"""Hands trials to workers, answers their reports, and alone records what comes of them."""

import itertools
import logging
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace

from hparam.core import atomic
from hparam.core.errors import HparamError
from hparam.core.functions import Functions
from hparam.core.protocol import Died, Evaluated, Event, Failed, Finished, TrainTask, Verdict
from hparam.core.study_folder import StudyFolder, StudyRecord, TrialRecord
from hparam.tuning.ledger import Ledger
from hparam.tuning.pool import LocalPool
from hparam.tuning.status import Running, Status, Watcher, duration
from hparam.tuning.trials import Trial, best_of

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 2
_MAX_FAILURES_IN_A_ROW = 3


class Coordinator:
    def __init__(
        self,
        folder: StudyFolder,
        record: StudyRecord,
        ledger: Ledger,
        pool: LocalPool,
        *,
        functions: Functions,
        deadline: float | None,
        watch: Watcher,
    ) -> None:
        self._folder = folder
        self._record = record
        self._ledger = ledger
        self._pool = pool
        self._functions = functions
        self._deadline = deadline
        self._watch = watch
        self._n_trials = record.settings.n_trials
        self._running: dict[int, Running] = {}
        self._ended: list[Trial] = []
        self._submitted_at: dict[int, float] = {}
        self._overhead_seconds = 0.0

    def run(self) -> None:
        """Return once the study has all its trials, or the time is up."""
        shutil.rmtree(self._folder.attempts, ignore_errors=True)
        numbers = self._numbers_to_run()
        while True:
            while len(self._running) < self._pool.size:
                if (number := next(numbers, None)) is None:
                    break
                self._begin(number)

            self._watch(self._status())
            if not self._running:
                shutil.rmtree(self._folder.attempts, ignore_errors=True)
                return
            task, event = self._pool.next_event()
            assert isinstance(task, TrainTask)
            self._handle(task, event)

    def _numbers_to_run(self) -> Iterator[int]:
        """Yield the trials that an earlier run left unfinished, then new ones."""
        trials = self._ledger.trials
        unfinished = [number for number, trial in trials.items() if trial.state == "running"]
        new = range(len(trials), self._n_trials) if self._n_trials else itertools.count(len(trials))
        for number in itertools.chain(unfinished, new):
            if self._is_too_late() and (self._running or self._ended):
                return
            yield number

    def _is_too_late(self) -> bool:
        """Whether too little time is left to build and export a model, let alone to train it."""
        return self._deadline is not None and time.time() + self._overhead_seconds >= self._deadline

    def _begin(self, number: int) -> None:
        params = self._ledger.begin(number)
        saved = self._folder.trial(number, params).record
        if saved.is_file():  # An earlier run ended between saving this trial and recording it.
            self._announce(self._ledger.finish(TrialRecord.load(saved)), params.label)
            return

        self._submit(
            TrainTask(
                study=self._folder,
                number=number,
                attempt=1,
                params=params,
                seed=self._ledger.seed(number),
                functions=self._functions,
                deadline=self._deadline,
            )
        )

    def _submit(self, task: TrainTask) -> None:
        log.debug(f"Trial {task.number} starts, attempt {task.attempt}: {task.params}")
        self._running[task.number] = Running(task.number, task.params.label, 0, None)
        self._submitted_at[task.number] = time.time()
        self._pool.submit(task)

    def _handle(self, task: TrainTask, event: Event) -> None:
        match event:
            case Evaluated():
                prune = self._ledger.report(task.number, event.rows_seen, event.best)
                self._pool.answer(task, Verdict(prune))
                epoch = event.rows_seen / self._record.plan.rows_per_epoch
                self._running[task.number] = Running(task.number, task.params.label, epoch, event)
            case Finished():
                kept = self._folder.trial(task.number, task.params)
                self._folder.trials.mkdir(exist_ok=True)
                atomic.commit(task.folder.path, kept.path)
                record = TrialRecord.load(kept.record)
                overhead = time.time() - self._submitted_at.pop(task.number) - record.seconds
                self._overhead_seconds = min(overhead, self._overhead_seconds or overhead)
                self._announce(self._ledger.finish(record), task.params.label)
            case Died() if task.attempt < _MAX_ATTEMPTS:
                log.warning(f"Trial {task.number} starts again: {event.reason}.")
                self._submit(replace(task, attempt=task.attempt + 1))
            case Failed(is_fatal=True):  # The trial stays open, for the run that follows the cure.
                raise HparamError(event.reason)
            case Died() | Failed():
                self._announce(self._ledger.fail(task.number, event.reason), task.params.label)
                self._stop_if_always_failing()

    def _announce(self, trial: Trial, label: str) -> None:
        self._running.pop(trial.number, None)
        self._ended.append(trial)

        status = self._status()
        count = f"{status.n_done}/{status.n_trials}" if status.n_trials else str(status.n_done)
        if trial.state == "failed":
            log.warning(f"[{count}] Trial {trial.number} {label} failed: {trial.reason}")
            return

        line = f"[{count}] Trial {trial.number} {label}: {trial.value:.5g}, {trial.reason}"
        if status.best:
            line += f". Best {status.best.value:.5g}"
        if status.seconds_left:
            line += f", {duration(status.seconds_left)} left"
        log.info(line)

    def _stop_if_always_failing(self) -> None:
        latest = self._ended[-_MAX_FAILURES_IN_A_ROW:]
        if sum(trial.state == "failed" for trial in latest) == _MAX_FAILURES_IN_A_ROW:
            raise HparamError(
                f"{_MAX_FAILURES_IN_A_ROW} trials in a row failed, the last with this cause: "
                f"{latest[-1].reason}. See {self._folder.log}, mend it, and run the search again."
            )

    def _status(self) -> Status:
        trials, objective = self._ledger.trials.values(), self._record.objective
        n_done = sum(trial.state != "running" for trial in trials)

        ends = [self._deadline] if self._deadline else []
        if self._n_trials and (seconds := self._seconds_per_trial()):
            ends.append(time.time() + seconds * (self._n_trials - n_done))
        return Status(
            objective=objective.name,
            n_done=n_done,
            n_trials=self._n_trials and max(self._n_trials, len(trials)),
            best=best_of(trials, objective),
            running=list(self._running.values()),
            expected_end=min(ends, default=None),
        )

    def _seconds_per_trial(self) -> float | None:
        """The first trials have none to be pruned against, so they say little about the rest."""
        is_pruning, size = self._record.settings.prune, self._pool.size
        typical = [t for t in self._ended if t.number >= size or not is_pruning]
        if not typical:
            return None
        training_seconds = sum(trial.seconds or 0 for trial in typical) / len(typical)
        return (training_seconds + self._overhead_seconds) / size
