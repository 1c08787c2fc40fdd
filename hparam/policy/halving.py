"""Prunes by asynchronous successive halving: at each rung, the best third of the trials continue.

This is the rule of Optuna's SuccessiveHalvingPruner. But that pruner answers only once for each
rung, and a trial that is killed just after its verdict must get the same verdict when it resumes.
"""

import bisect
from collections import defaultdict

from hparam.policy.schedule import RUNG_FACTOR


class Halving:
    """The values that trials had at each rung."""

    def __init__(self, first_rung_rows: int, *, maximize: bool) -> None:
        self._first_rung_rows = first_rung_rows
        self._sign = -1 if maximize else 1
        self._rungs: dict[int, list[float]] = defaultdict(list)
        """By rung: the values of the trials that reached it, best first."""
        self._arrivals: dict[int, list[tuple[int, float]]] = defaultdict(list)
        """By trial: for each rung that it has reached, its rows and its value then."""

    def enter(self, number: int, rows_seen: int, best: float) -> None:
        """Record a trial's best value at each rung that it has newly reached."""
        arrivals = self._arrivals[number]
        while rows_seen >= self._first_rung_rows * RUNG_FACTOR ** len(arrivals):
            bisect.insort(self._rungs[len(arrivals)], self._sign * best)
            arrivals.append((rows_seen, self._sign * best))

    def lags(self, number: int, rows_seen: int) -> bool:
        """Return whether the trial is behind at a rung that it reached at exactly `rows_seen`."""
        for rung, (rows, value) in enumerate(self._arrivals[number]):
            n_places = max(len(self._rungs[rung]) // RUNG_FACTOR, 1)
            if rows == rows_seen and bisect.bisect_left(self._rungs[rung], value) >= n_places:
                return True
        return False
