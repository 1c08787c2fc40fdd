"""The search's clock: how much of a time limit is used, and when the search should end."""

import math
import time
from collections.abc import Collection
from statistics import mean

from hparam.policy.schedule import Stop
from hparam.searching.ledger import Ledger
from hparam.searching.status import Running
from hparam.study.records import StudyRecord, TrialRecord

_SCREENING_SHARE = 0.03  # Of a time limit, the most that one screening may take.
_MIN_SCREENING_SECONDS = 1.0
_N_FORESEEN = 100  # The time left counts the lengths of so many coming trials one by one.


class Pacing:
    """Without a `deadline`, nothing that it tells the strategy depends on the clock."""

    def __init__(self, record: StudyRecord, deadline: float | None) -> None:
        self._record = record
        self._strategy = record.strategy
        self._screening_units = record.budget.screening_rows / record.budget.unit_rows
        self._limit = record.settings.time or math.inf
        self._deadline = deadline
        self._overheads: list[float] = []
        """How long each trial took besides its training, in the order in which they ended."""
        self._has_met_deadline = False

    def note(self, record: TrialRecord, seconds: float | None) -> None:
        """Take in a trial's result, and how long it took in all if it trained from its start."""
        self._has_met_deadline |= record.stop == Stop.TIME
        if seconds is not None:
            self._overheads.append(seconds - record.seconds)

    @property
    def screening_seconds(self) -> float:
        return max(_SCREENING_SHARE * self._limit, _MIN_SCREENING_SECONDS)

    def time_used(self) -> float:
        """Return the share of the time that has passed, or 1 if no further trial would fit."""
        if self._deadline is None:
            return 0.0
        seconds_left = self._deadline - time.time()
        # A trial that has met the deadline has left just the time to test it.
        if self._has_met_deadline or seconds_left <= min(self._overheads[1:], default=0):
            return 1.0
        return 1 - seconds_left / self._limit

    def expected_end(
        self, ledger: Ledger, running: Collection[Running], n_workers: int
    ) -> float | None:
        """Return the `time.time()` of the end, if there is a deadline or a trial to judge by."""
        strategy = self._strategy
        trained = [trial for trial in ledger.trials.values() if trial.epochs and trial.seconds]
        if not (strategy.n_trials and trained):
            return self._deadline

        units_per_epoch = self._record.plan.rows_per_epoch / self._record.budget.unit_rows
        n_units = sum(trial.epochs or 0 for trial in trained) * units_per_epoch
        unit_seconds = sum(trial.seconds or 0 for trial in trained) / n_units
        overhead = mean(self._overheads[n_workers:] or [0])  # The first ones load TensorFlow.

        unstarted = range(len(ledger.trials), strategy.n_trials)
        waiting = len(unstarted) * overhead + self._units_of(unstarted) * unit_seconds
        if strategy.screens:
            waiting += max(strategy.finalists_units_left(ledger.standings), 0) * unit_seconds
        ongoing = [0.0]
        for trial in running:
            length = ledger.records[trial.number].length or self._screening_units
            ongoing.append(max(length - trial.epoch * units_per_epoch, 0) * unit_seconds)
        seconds = max((waiting + sum(ongoing)) / max(n_workers, 1), *ongoing)
        return min(time.time() + seconds, self._deadline or math.inf)

    def _units_of(self, numbers: range) -> float:
        """Return the units that these trials take at first. Most take as many as the last one."""

        def units(number: int) -> float:
            return self._strategy.first_work(number).length or self._screening_units

        nearest = numbers[:_N_FORESEEN]
        return sum(map(units, nearest)) + (len(numbers) - len(nearest)) * units(numbers.stop)
