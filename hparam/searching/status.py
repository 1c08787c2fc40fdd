"""A snapshot of a running search, for whoever displays it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hparam.runs.protocol import Evaluated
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
