"""Asynchronous successive halving: at each rung, only the best third of the trials go on.

This is the rule of Optuna's SuccessiveHalvingPruner. That pruner answers only once for each rung,
though, and a trial that is killed just after its verdict must get the same one again.
"""

import bisect
from collections import defaultdict

from hparam.policy.schedule import RUNG_FACTOR


class Halving:
    def __init__(self, first_rung_rows: int, *, maximize: bool) -> None:
        self._first_rung_rows = first_rung_rows
        self._sign = -1 if maximize else 1
        self._rungs: dict[int, list[float]] = defaultdict(list)
        """The values with which trials reached each, best first."""
        self._arrivals: dict[int, list[tuple[int, float]]] = defaultdict(list)
        """By trial: for each rung that it has reached, its rows and its value then."""

    def enter(self, number: int, rows_seen: int, best: float) -> None:
        arrivals = self._arrivals[number]
        while rows_seen >= self._first_rung_rows * RUNG_FACTOR ** len(arrivals):
            bisect.insort(self._rungs[len(arrivals)], self._sign * best)
            arrivals.append((rows_seen, self._sign * best))

    def lags(self, number: int, rows_seen: int) -> bool:
        """Whether the trial falls short at a rung that it reached with that very evaluation."""
        for rung, (rows, value) in enumerate(self._arrivals[number]):
            n_places = max(len(self._rungs[rung]) // RUNG_FACTOR, 1)
            if rows == rows_seen and bisect.bisect_left(self._rungs[rung], value) >= n_places:
                return True
        return False
