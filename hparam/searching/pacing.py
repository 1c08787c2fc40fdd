"""Shares a search's trials and time between exploring and the finals, and foresees its end."""

import itertools
import math
import time
from collections.abc import Mapping
from statistics import mean

from hparam.policy.finals import EXPLORING_SHARE, Leader
from hparam.policy.schedule import Stop
from hparam.space.dimensions import Point
from hparam.study.records import StudyRecord
from hparam.study.stored import Trial, ranked

_TRIAL_SHARE = 0.1  # Of a time limit, for one trial before the finals.
_MIN_TRIAL_SECONDS = 10.0
_OVERBOOKING = 1.3  # A final should meet the deadline, at which its rate falls, and not end sooner.

# Until some have ended, a trial that may be pruned is expected to take this share of a whole one.
_PRUNABLE_SHARE = 0.4
_PRIOR_TRIALS = 4


class Pacing:
    """Reads `trials`, which its owner keeps up to date. It reads a clock only with a `deadline`."""

    def __init__(
        self, record: StudyRecord, trials: Mapping[int, Trial], deadline: float | None
    ) -> None:
        self._record, self._settings, self._finals = record, record.settings, record.finals
        self._trials = trials
        self._deadline = deadline
        self._overheads: dict[int, float] = {}
        """By trial, in the order in which they ended."""

    def note_overhead(self, number: int, seconds: float) -> None:
        """Record how long a trial took besides its training."""
        self._overheads[number] = seconds

    def is_over(self, number: int) -> bool:
        """Return whether no trial of this number or a later one should start."""
        n_trials = self._settings.n_trials
        if n_trials and number >= n_trials:
            return True
        is_late = self._seconds_to_testing() <= self._min_overhead()
        return bool(self._trials) and (is_late or self.is_stale())

    def is_stale(self) -> bool:
        """Return whether `stop_after_stale_trials` trials have ended since the best one."""
        limit = self._settings.stop_after_stale_trials
        if limit is None or not (complete := self._complete()):
            return False
        later = [x for x in self._trials.values() if x.number > complete[0].number]
        return sum(trial.state != "running" for trial in later) >= limit

    def final(self, number: int) -> Point | None:
        """Return the parameters of a final, if it is time for one."""
        finals, n_trials = self._finals, self._settings.n_trials
        if finals is None:
            return None
        is_last = number in finals.numbers(n_trials)
        if not (is_last or self._deadline):
            return None

        leaders = self._leaders()
        finals = finals.after(leaders[0].metrics) if leaders else finals
        earlier = [x.params for x in self._trials.values() if finals.includes(x.params)]
        stretch = finals.stretch(n_trials)
        if not leaders:  # With few trials, a final may start before any trial has ended.
            if is_last and finals.is_expensive and not self._complete():
                return finals.next([Leader(self._trials[0].params)], earlier, stretch)
            return None

        if self._deadline:
            seconds_left, seconds = self._seconds_to_deadline(), leaders[0].seconds or 1e-3
            has_explored = seconds_left <= (1 - EXPLORING_SHARE) * (self._settings.time or 0)
            needed = seconds * min(stretch, finals.longest)
            if not (is_last or (has_explored and seconds_left <= _OVERBOOKING * needed)):
                return None
            stretch = min(stretch, _OVERBOOKING * seconds_left / seconds)
        ranking = [Leader(x.params, x.epochs or 0, is_default=x.number == 0) for x in leaders]
        return finals.next(ranking, earlier, stretch)

    def max_seconds(self, number: int) -> float | None:
        """Return how long a trial may train. On expensive data, only a final gets all the time."""
        finals, limit = self._finals, self._settings.time
        if not (limit and finals and finals.is_expensive):
            return None
        if finals.includes(self._trials[number].params) or self._settings.n_trials == 1:
            return None
        share = max(_TRIAL_SHARE * limit, _MIN_TRIAL_SECONDS)
        return min(share, max(self._seconds_to_testing(), 1e-3))

    def expected_end(self, started: Mapping[int, float], n_workers: int) -> float | None:
        """Return the `time.time()` of the end, given when each running trial `started`."""
        n_trials, now = self._settings.n_trials, time.time()
        trained = [x for x in self._trials.values() if x.seconds and not self._is_final(x)]
        whole = [x.seconds or 0 for x in trained if x.state == "complete"]
        if not (n_trials and whole):
            return self._deadline

        n_initial = len(self._record.search_space.initial_trials)
        sampled = [x.seconds or 0 for x in trained if x.number >= n_initial]
        prior = mean(whole) * (_PRUNABLE_SHARE if self._settings.prune else 1)
        usual = (sum(sampled) + _PRIOR_TRIALS * prior) / (len(sampled) + _PRIOR_TRIALS)
        overheads = list(self._overheads.values())[n_workers:]  # The first ones load TensorFlow.
        overhead = mean(overheads[-n_workers * _PRIOR_TRIALS :] or [0])

        final_numbers, final_seconds = range(0), 0.0
        if self._finals and (leaders := self._leaders()):
            final_numbers = self._finals.numbers(n_trials)
            stretch = self._finals.after(leaders[0].metrics).stretch(n_trials)
            final_seconds = (leaders[0].seconds or 0) * stretch

        def seconds(number: int) -> float:
            if number < n_initial:
                return overhead + mean(whole)
            return overhead + (final_seconds if number in final_numbers else usual)

        # A trial that has outlasted its estimate is expected to go on for a little while.
        running = [max(seconds(n) - (now - x), 0.05 * (now - x)) for n, x in started.items()]
        unstarted = range(len(self._trials), n_trials)
        special = {number for number in final_numbers if number in unstarted}
        special.update(range(unstarted.start, min(n_initial, n_trials)))
        waiting = sum(map(seconds, special)) + (len(unstarted) - len(special)) * (overhead + usual)
        longest = max([*running, *map(seconds, special), 0])
        left = max((sum(running) + waiting) / max(n_workers, 1), longest)
        return min(now + left, self._deadline or math.inf)

    def _seconds_to_deadline(self) -> float:
        return self._deadline - time.time() if self._deadline else math.inf

    def _seconds_to_testing(self) -> float:
        """Return the time until the best trial must be tested, which on many rows takes a while.

        It should take as long as scoring that trial on all the validation rows did.
        """
        seconds = self._seconds_to_deadline()
        if self._deadline and self._record.evaluates_on_sample and (complete := self._complete()):
            seconds -= self._overheads.get(complete[0].number, 0)
        return seconds

    def _min_overhead(self) -> float:
        """Return the shortest time in which a model was built and exported."""
        overheads = list(self._overheads.values())
        if len(overheads) > 1:
            return min(overheads[1:])  # The first trial also loads TensorFlow.
        return min(overheads, default=0)

    def _is_final(self, trial: Trial) -> bool:
        return bool(self._finals and self._finals.includes(trial.params))

    def _complete(self) -> list[Trial]:
        complete = (trial for trial in self._trials.values() if trial.state == "complete")
        return ranked(complete, self._record.objective)

    def _leaders(self) -> list[Trial]:
        """Return the best trials before the finals, up to the first that needed no more time."""
        explored = [trial for trial in self._complete() if not self._is_final(trial)]
        return list(itertools.takewhile(lambda x: x.reason in (Stop.COST, Stop.TIME), explored))
