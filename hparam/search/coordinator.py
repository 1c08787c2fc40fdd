"""Hands trials to workers, answers their reports, and alone records what comes of them."""

import itertools
import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hparam.base import atomic, interruption
from hparam.base.durations import duration
from hparam.base.errors import HparamError
from hparam.pools.local import Pool
from hparam.search.attempts import Attempts
from hparam.search.optuna_study import OptunaStudy
from hparam.search.status import Pace, Running, Status, Watcher
from hparam.settings.functions import Functions
from hparam.study.data_changes import WatchedDataset
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.protocol import (
    Died,
    Evaluated,
    Event,
    Failed,
    Finished,
    SaveAndExit,
    Saved,
    TrainTask,
    Verdict,
)
from hparam.study.records import FailureRecord, StudyRecord, TrialRecord
from hparam.study.trials import Trial

log = logging.getLogger(__name__)

MOST_DEATHS = 2
"""Of one trial's workers, with no checkpoint between them."""
_MOST_LIKE_FAILURES, _MOST_FAILURES = 3, 10
"""In a row."""
SAVING_SECONDS = 15


@dataclass(slots=True)
class _Job:
    task: TrainTask
    shown: Running
    n_deaths: int
    started: float = field(default_factory=time.time)


@dataclass(kw_only=True, slots=True)
class Coordinator:
    folder: StudyFolder
    record: StudyRecord
    data: WatchedDataset
    optuna_study: OptunaStudy
    pool: Pool
    functions: Functions
    deadline: float | None
    watch: Watcher

    _jobs: dict[int, _Job] = field(default_factory=dict)
    _pace: Pace = field(default_factory=Pace)
    _failures_in_a_row: list[str] = field(default_factory=list)
    _stop: interruption.Interruption = field(default_factory=interruption.Interruption)

    def run(self) -> None:
        """Return once the study has all its trials, or the time is up."""
        numbers = self._numbers_to_run()
        with interruption.deferred() as self._stop:
            while not self._stop.is_requested:
                if len(self._jobs) < self.pool.size and (number := next(numbers, None)) is not None:
                    self._begin(number)
                elif self._jobs:
                    self._attend()
                else:
                    break
            self._save_and_stop()
        with suppress(OSError):
            self.folder.attempts.rmdir()

    def _numbers_to_run(self) -> Iterator[int]:
        """Yield the trials that an earlier run left unfinished, then new ones."""
        trials, n_trials = self.optuna_study.trials, self.record.settings.n_trials
        yield from [number for number, trial in trials.items() if trial.state == "running"]
        for number in range(len(trials), n_trials) if n_trials else itertools.count(len(trials)):
            if trials and self._is_too_late():
                return
            yield number

    def _is_too_late(self) -> bool:
        """Whether too little time is left to build and export a model, let alone to train it."""
        end = time.time() + self._pace.overhead_seconds
        return self.deadline is not None and end >= self.deadline

    def _save_and_stop(self) -> None:
        if self._jobs:
            log.info("Saving the running trials. Interrupt again to stop at once.")
        for job in self._jobs.values():
            self.pool.send(job.task, SaveAndExit())
        end = time.monotonic() + SAVING_SECONDS
        while self._jobs and time.monotonic() < end:
            self._attend()

    def _begin(self, number: int, n_deaths: int = 0) -> None:
        entry, study = self.optuna_study.begin(number), self.folder.absolute()
        params, attempts = entry.params, Attempts(study, number)
        task = TrainTask(
            study=study,
            number=number,
            attempt=attempts.add(entry),
            params=params,
            seed=self.optuna_study.seed(number),
            functions=self.functions,
            checkpoint=attempts.latest_checkpoint(),
            deadline=self.deadline,
        )
        if task.checkpoint:
            log.info(f"Trial {number} {params.label} carries on from its checkpoint.")
        log.debug(f"Trial {number} starts in {task.attempt.path}: {params}")
        self._jobs[number] = _Job(task, Running(number, params.label, 0, None), n_deaths)
        self.pool.submit(task)

    def _attend(self) -> None:
        self.watch(self._status())
        news = self.pool.poll()
        self.data.check()  # After the news came, and before anything is made of it.
        if news:
            task, event = news
            assert isinstance(task, TrainTask)
            self._handle(self._jobs[task.number], event)

    def _handle(self, job: _Job, event: Event) -> None:
        task = job.task
        match event:
            case Evaluated():
                prune = self.optuna_study.report(task.number, event.rows_seen, event.best)
                self.pool.send(task, Verdict(prune))
                epoch = event.rows_seen / self.record.plan.rows_per_epoch
                job.shown = replace(job.shown, epoch=epoch, latest=event)
            case Saved():
                job.n_deaths = 0
                Attempts(task.study, task.number).keep_only(task.attempt)
            case Finished(TrialRecord() as record):
                self._finish(job, record)
            case Died() if self._stop.is_requested:
                del self._jobs[task.number]
            case Died() if event.is_lost or job.n_deaths + 1 < MOST_DEATHS:
                log.warning(f"Trial {task.number} gets another worker, since {event.reason}.")
                self._begin(task.number, job.n_deaths + (not event.is_lost))
            case Failed(is_fatal=True):  # The trial stays open, for the run that follows the cure.
                raise HparamError(event.reason)
            case Died() | Failed():
                self._fail(job, event.reason)

    def _finish(self, job: _Job, record: TrialRecord) -> None:
        Attempts(self.folder, record.number).promote()
        if not job.task.checkpoint:
            # The first trials have none to be pruned against, so they say little about the rest.
            is_typical = record.number >= self.pool.size or not self.record.settings.prune
            self._pace.add(time.time() - job.started, record.seconds, is_typical=is_typical)
        self._failures_in_a_row.clear()
        self._end(job, self.optuna_study.end(record))

    def _fail(self, job: _Job, reason: str) -> None:
        failure = FailureRecord(number=job.task.number, params=job.task.params, reason=reason)
        with atomic.drafting(self.folder.trial(failure.number, failure.params).path) as draft:
            failure.save(TrialFolder(draft).failure)
        self._end(job, self.optuna_study.end(failure))

        failures = self._failures_in_a_row
        failures.append(re.sub(r"\d+", "", reason))  # Sizes and names differ from trial to trial.
        are_alike = failures[-_MOST_LIKE_FAILURES:] == failures[-1:] * _MOST_LIKE_FAILURES
        if are_alike or len(failures) == _MOST_FAILURES:
            raise HparamError(
                f"{len(failures)} trials in a row failed, the last with this cause: {reason}. "
                f"See {self.folder.log}, fix it, and run the search again."
            )

    def _end(self, job: _Job, trial: Trial) -> None:
        del self._jobs[trial.number]
        Attempts(self.folder, trial.number).remove()

        status = self._status()
        count = f"{status.n_done}/{status.n_trials}" if status.n_trials else str(status.n_done)
        line = f"[{count}] Trial {trial.number} {job.shown.label}"
        if trial.state == "failed":
            log.warning(f"{line} failed: {trial.reason}")
            return

        outcome = "over" if trial.value is None else f"{trial.value:.5g},"
        line += f": {outcome} {trial.reason}"
        if status.best:
            line += f". Best {status.best.value:.5g}"
        if status.seconds_left:
            line += f", {duration(status.seconds_left)} left"
        log.info(line)

    def _status(self) -> Status:
        optuna_study, n_trials = self.optuna_study, self.record.settings.n_trials
        ends = [self.deadline] if self.deadline else []
        if n_trials and (seconds := self._pace.seconds_per_trial):
            ends.append(
                time.time() + seconds * (n_trials - optuna_study.n_done) / max(self.pool.size, 1)
            )
        return Status(
            objective=self.record.objective.name,
            n_done=optuna_study.n_done,
            n_trials=n_trials and max(n_trials, len(optuna_study.trials)),
            best=optuna_study.best,
            running=[job.shown for job in self._jobs.values()],
            expected_end=min(ends, default=None),
        )
