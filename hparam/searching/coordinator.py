"""Hands trials to workers, answers their reports, and records how each trial ends.

A trial goes through `_start`, then `_handle` for each event that its worker sends, then `_finish`
or `_fail`. Only the coordinator writes to the database and to the study's `trials` folder.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hparam.base import atomic, interruption
from hparam.base.durations import duration
from hparam.base.errors import HparamError
from hparam.pools.pool import SAVING_SECONDS, Pool, Retries
from hparam.runs.data_changes import WatchedDataset
from hparam.runs.protocol import (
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
from hparam.searching.limits import within_limits
from hparam.searching.optuna_study import OptunaStudy
from hparam.searching.pacing import Pacing
from hparam.searching.recovery import Attempts
from hparam.searching.status import Running, Status, Watcher
from hparam.settings.functions import Functions
from hparam.space.parameters import Params
from hparam.study.folders import TrialFolder
from hparam.study.records import FailureRecord, TrialRecord
from hparam.study.stored import StoredStudy, Trial

log = logging.getLogger(__name__)

# The search stops after this many failures in a row: with the same cause, or with any.
_MAX_SAME_FAILURES = 3
_MAX_FAILURES = 10


@dataclass(slots=True)
class _Job:
    """A trial that a worker is training."""

    task: TrainTask
    progress: Running
    retries: Retries
    started: float = field(default_factory=time.time)


@dataclass(kw_only=True, slots=True)
class Coordinator:
    """Keeps every worker of a pool busy with the trials of one study."""

    study: StoredStudy
    data: WatchedDataset
    optuna_study: OptunaStudy
    pool: Pool
    functions: Functions
    deadline: float | None
    watch: Watcher
    callback: Callable[[Trial], object]
    """Called with each trial that ends, once it is stored."""

    _jobs: dict[int, _Job] = field(default_factory=dict)
    _pacing: Pacing = field(init=False)
    _failures_in_a_row: list[str] = field(default_factory=list)
    _stop: interruption.Interruption = field(default_factory=interruption.Interruption)

    def __post_init__(self) -> None:
        self._pacing = Pacing(self.study.record, self.optuna_study.trials, self.deadline)

    def run(self) -> None:
        """Run trials until the study has them all, the time is up, or the user interrupts."""
        numbers = self._numbers_to_run()
        with interruption.deferred() as self._stop:
            while not self._stop.is_requested:
                number = next(numbers, None) if len(self._jobs) < self.pool.size else None
                if number is not None:
                    self._start(number, Retries())
                elif self._jobs:
                    self._wait_for_event()
                else:
                    break
            self._save_running_trials()
        self.watch(self._status())
        if self._pacing.is_stale():
            limit = self.study.record.settings.stop_after_stale_trials
            log.info(f"The search stops, since {limit} trials in a row brought no new best.")
        with suppress(OSError):
            self.study.folder.attempts.rmdir()

    def _numbers_to_run(self) -> Iterator[int]:
        """Yield the numbers of the trials that an earlier run left unfinished, then new ones."""
        trials = self.optuna_study.trials
        yield from [number for number, trial in trials.items() if trial.state == "running"]

        number = len(trials)
        while not self._pacing.is_over(number):
            yield number
            number += 1

    def _start(self, number: int, retries: Retries) -> None:
        """Submit an attempt at a trial. A worker runs it in `hparam.worker.trial.TrialRun`."""
        entry = self.optuna_study.begin(number, self._final(number))
        folder = self.study.folder.absolute()
        attempts = Attempts(folder, number)
        task = TrainTask(
            study=folder,
            number=number,
            attempt=attempts.add(entry),
            params=entry.params,
            seed=self.optuna_study.seed(number),
            functions=self.functions,
            checkpoint=attempts.latest_checkpoint(),
            deadline=self.deadline,
            max_seconds=self._pacing.max_seconds(number),
        )
        if task.checkpoint:
            log.info(f"Trial {number} {task.params.label} resumes from its checkpoint.")
        log.debug(f"Trial {number} starts in {task.attempt.path}: {task.params}")
        self._jobs[number] = _Job(task, Running(number, task.params.label, 0, None), retries)
        self.pool.submit(task)

    def _final(self, number: int) -> Params | None:
        """Return the parameters of a new trial, if it is to be a final."""
        trials = self.optuna_study.trials
        point = None if number in trials else self._pacing.final(number)
        if point is None or self.optuna_study.is_enqueued(number):
            return None
        return Params.at(within_limits(point, self.study, trials.values()))

    def _wait_for_event(self) -> None:
        self.watch(self._status())
        received = self.pool.poll()
        self.data.check()  # Never act on an event that may come from changed data.
        if received:
            task, event = received
            assert isinstance(task, TrainTask)
            self._handle(self._jobs[task.number], event)

    def _handle(self, job: _Job, event: Event) -> None:
        task = job.task
        match event:
            case Evaluated():
                prune = self.optuna_study.report(task.number, event.rows_seen, event.best)
                self.pool.send(task, Verdict(prune))
                epoch = event.rows_seen / self.study.record.plan.rows_per_epoch
                job.progress = replace(job.progress, epoch=epoch, latest=event)
            case Saved():
                job.retries.note_checkpoint(event)
                Attempts(task.study, task.number).keep_only(task.attempt)
            case Finished(TrialRecord() as record):
                self._finish(job, record)
            case Died() if self._stop.is_requested:
                del self._jobs[task.number]
            case Died() if job.retries.allow_after(event):
                log.warning(f"Trial {task.number} gets another worker, since {event.reason}.")
                self._start(task.number, job.retries)
            case Failed(is_fatal=True):  # The trial stays open, to be resumed after the fix.
                raise HparamError(event.reason)
            case Died() | Failed():
                self._fail(job, event.reason)

    def _finish(self, job: _Job, record: TrialRecord) -> None:
        """Move the worker's result, with its SavedModel, to `trials`. Then tell Optuna."""
        Attempts(self.study.folder, record.number).promote()
        if not job.task.checkpoint:
            self._pacing.note_overhead(record.number, time.time() - job.started - record.seconds)
        self._failures_in_a_row.clear()
        self._end(job, record)

    def _fail(self, job: _Job, reason: str) -> None:
        """Record a failed trial, and stop the search if too many have failed in a row."""
        folder = self.study.folder
        failure = FailureRecord(number=job.task.number, params=job.task.params, reason=reason)
        with atomic.drafting(folder.trial(failure.number, failure.params).path) as draft:
            failure.save(TrialFolder(draft).failure)
        self._end(job, failure)

        failures = self._failures_in_a_row
        cause = re.sub(r"\d+", "", reason)  # Sizes and names differ from trial to trial.
        failures.append(cause)
        is_repeating = failures[-_MAX_SAME_FAILURES:].count(cause) == _MAX_SAME_FAILURES
        if is_repeating or len(failures) == _MAX_FAILURES:
            raise HparamError(
                f"{len(failures)} trials in a row failed, the last with this cause: {reason}. "
                f"See {folder.log}, fix it, and run the search again."
            )

    def _end(self, job: _Job, record: TrialRecord | FailureRecord) -> None:
        trial = self.optuna_study.end(record)
        del self._jobs[trial.number]
        Attempts(self.study.folder, trial.number).remove()
        _log_ending(trial, job.progress.label, self._status())
        self.callback(trial)

    def _save_running_trials(self) -> None:
        if self._jobs:
            log.info("Saving the running trials. Interrupt again to stop at once.")
        for job in self._jobs.values():
            self.pool.send(job.task, SaveAndExit())
        end = time.monotonic() + SAVING_SECONDS
        while self._jobs and time.monotonic() < end:
            self._wait_for_event()

    def _status(self) -> Status:
        n_done = self.optuna_study.n_done
        n_trials = self.study.record.settings.n_trials
        started = {number: job.started for number, job in self._jobs.items()}
        return Status(
            objective=self.study.objective.name,
            n_done=n_done,
            n_trials=n_trials and max(n_trials, len(self.optuna_study.trials)),
            best=self.optuna_study.best,
            running=[job.progress for job in self._jobs.values()],
            expected_end=self._pacing.expected_end(started, self.pool.size),
        )


def _log_ending(trial: Trial, label: str, status: Status) -> None:
    count = f"{status.n_done}/{status.n_trials}" if status.n_trials else str(status.n_done)
    line = f"[{count}] Trial {trial.number} {label}"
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
