"""A snapshot of a running search, for whoever displays it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hparam.study.protocol import Evaluated
from hparam.study.stored import Trial


@dataclass(frozen=True, slots=True)
class Running:
    """How far a running trial has come."""

    number: int
    label: str
    epoch: float
    latest: Evaluated | None
    """Its latest evaluation, or None before the first."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Status:
    """How far the search has come."""

    objective: str
    n_done: int
    n_trials: int | None
    best: Trial | None
    running: list[Running]
    expected_end: float | None
    """The `time.time()` at which it should end, or None while it cannot be estimated."""

    @property
    def seconds_left(self) -> float | None:
        return None if self.expected_end is None else max(self.expected_end - time.time(), 0)


Watcher = Callable[[Status], None]


class Pace:
    """Measures how long this run's trials take."""

    def __init__(self) -> None:
        self.overhead_seconds = 0.0
        """The shortest time that any trial took for building and exporting its model."""
        self._training_seconds = 0.0
        self._n_typical = 0

    def add(self, seconds: float, training_seconds: float, *, is_typical: bool) -> None:
        overhead = seconds - training_seconds
        self.overhead_seconds = min(overhead, self.overhead_seconds or overhead)
        if is_typical:
            self._training_seconds += training_seconds
            self._n_typical += 1

    @property
    def seconds_per_trial(self) -> float | None:
        if not self._n_typical:
            return None
        return self._training_seconds / self._n_typical + self.overhead_seconds
