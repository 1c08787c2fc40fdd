"""Hands trials to workers, answers their reports, and records how each trial ends.

The strategy decides what is next. A trial goes through `_start`, then `_handle` for each event
that its worker sends, then `_finish` or `_fail`. If it only paused, it later starts again or is
pruned. Only the coordinator writes to the database and to the study's `trials` folder.
"""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hparam.base import atomic, interruption
from hparam.base.durations import duration
from hparam.base.errors import HparamError
from hparam.policy.strategy import Prune, Strategy, Train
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
from hparam.searching.ledger import Ledger
from hparam.searching.optuna_study import OptunaStudy
from hparam.searching.pacing import Pacing
from hparam.searching.recovery import Attempts, remove_if_paused
from hparam.searching.status import Running, Status, Watcher
from hparam.settings.functions import Functions
from hparam.study.folders import TrialFolder
from hparam.study.records import Entry, FailureRecord, TrialRecord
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
    ledger: Ledger
    optuna_study: OptunaStudy
    pool: Pool
    functions: Functions
    deadline: float | None
    watch: Watcher
    callback: Callable[[Trial], object]
    """Called with each trial that ends, once it is stored."""

    _jobs: dict[int, _Job] = field(default_factory=dict)
    _strategy: Strategy = field(init=False)
    _pacing: Pacing = field(init=False)
    _failures_in_a_row: list[str] = field(default_factory=list)
    _stop: interruption.Interruption = field(default_factory=interruption.Interruption)

    def __post_init__(self) -> None:
        self._pacing = Pacing(self.study.record, self.deadline)
        self._strategy = self.study.record.strategy

    def run(self) -> None:
        """Run trials until the study has them all, the time is up, or the user interrupts."""
        with interruption.deferred() as self._stop:
            while not self._stop.is_requested:
                work = self._next_work() if len(self._jobs) < self.pool.size else None
                if isinstance(work, Train):
                    asked = self.optuna_study.asked(work.number)
                    self._start(self.ledger.entry_for(work, asked), Retries())
                elif isinstance(work, Prune):
                    self._prune(work.number)
                elif self._jobs:
                    self._wait_for_event()
                else:
                    break
            self._save_running_trials()
        self.watch(self._status())
        if self._strategy.is_stale(self.ledger.standings):
            limit = self._strategy.max_stale_trials
            log.info(f"The search stops, since {limit} trials in a row brought no new best.")
        with suppress(OSError):
            self.study.folder.attempts.rmdir()

    def _next_work(self) -> Train | Prune | None:
        """Return a trial that an earlier run left unfinished, or else what the strategy says."""
        standings = self.ledger.standings
        for trial in standings:
            if trial.state == "running" and trial.number not in self._jobs:
                return Train(
                    number=trial.number, length=trial.length, is_finalist=trial.is_finalist
                )
        return self._strategy.next_work(standings, self._pacing.time_used())

    def _start(self, entry: Entry, retries: Retries) -> None:
        """Submit an attempt at a trial. A worker runs it in `hparam.worker.trial.TrialRun`."""
        number, folder = entry.number, self.study.folder.absolute()
        attempts = Attempts(folder, number)
        attempt = attempts.add(entry)
        was_paused = self.ledger.is_paused(number)
        self.ledger.note(entry)
        self.optuna_study.begin(entry)
        task = TrainTask(
            study=folder,
            entry=entry,
            attempt=attempt,
            seed=self.ledger.seed(number),
            functions=self.functions,
            checkpoint=attempts.latest_checkpoint(),
            deadline=self.deadline,
            screening_seconds=self._pacing.screening_seconds,
        )
        if was_paused:
            log.info(f"Trial {number} {task.params.label} goes on, as a finalist.")
        elif task.checkpoint:
            log.info(f"Trial {number} {task.params.label} resumes from its checkpoint.")
        log.debug(f"Trial {number} starts in {task.attempt.path}: {task.params}")
        self._jobs[number] = _Job(task, Running(number, task.params.label, 0, None), retries)
        self.pool.submit(task)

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
                is_ended = self.optuna_study.report(task.number, event.rows_seen, event.best)
                self.pool.send(task, Verdict(prune=is_ended))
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
                self._start(task.entry, job.retries)
            case Failed(is_fatal=True):  # The trial stays open, to be resumed after the fix.
                raise HparamError(event.reason)
            case Died() | Failed():
                self._fail(job, event.reason)

    def _finish(self, job: _Job, record: TrialRecord) -> None:
        """Move the worker's result, with its SavedModel, to `trials`. Then tell Optuna."""
        Attempts(self.study.folder, record.number).promote()
        self._pacing.note(record, None if job.task.checkpoint else time.time() - job.started)
        self._failures_in_a_row.clear()
        del self._jobs[record.number]
        self._record(record)

    def _prune(self, number: int) -> None:
        record = self.ledger.pruned(number)
        record.save(self.study.folder.trial(number, record.params).record)
        self._record(record)

    def _fail(self, job: _Job, reason: str) -> None:
        """Record a failed trial, and stop the search if too many have failed in a row."""
        folder = self.study.folder
        failure = FailureRecord(**dict(job.task.entry), reason=reason)
        kept = folder.trial(failure.number, failure.params)
        remove_if_paused(kept)
        with atomic.drafting(kept.path) as draft:
            failure.save(TrialFolder(draft).failure)
        del self._jobs[failure.number]
        self._record(failure)

        failures = self._failures_in_a_row
        cause = re.sub(r"\d+", "", reason)  # Sizes and names differ from trial to trial.
        failures.append(cause)
        is_repeating = failures[-_MAX_SAME_FAILURES:].count(cause) == _MAX_SAME_FAILURES
        if is_repeating or len(failures) == _MAX_FAILURES:
            raise HparamError(
                f"{len(failures)} trials in a row failed, the last with this cause: {reason}. "
                f"See {folder.log}, fix it, and run the search again."
            )

    def _record(self, record: TrialRecord | FailureRecord) -> None:
        """Take in a record that is in the trial's folder. A paused trial keeps its checkpoint."""
        was_paused = self.ledger.is_paused(record.number)
        trial = self.ledger.note(record)
        if trial.has_ended:
            self.optuna_study.end(record)
            Attempts(self.study.folder, trial.number).remove()
        if not was_paused:
            _log_result(trial, self._status())
        if trial.has_ended:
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
        n_trials = self._strategy.n_trials
        running = [job.progress for job in self._jobs.values()]
        return Status(
            objective=self.study.objective.name,
            n_done=self.ledger.n_tried,
            n_trials=n_trials and max(n_trials, len(self.ledger.trials)),
            best=self.ledger.best,
            running=running,
            expected_end=self._pacing.expected_end(self.ledger, running, self.pool.size),
        )


def _log_result(trial: Trial, status: Status) -> None:
    count = f"{status.n_done}/{status.n_trials}" if status.n_trials else str(status.n_done)
    line = f"[{count}] Trial {trial.number} {trial.label}"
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
