"""A snapshot of a running search, for whoever displays it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hparam.core.protocol import Evaluated
from hparam.tuning.trials import Trial


@dataclass(frozen=True, slots=True)
class Running:
    number: int
    label: str
    epoch: float
    latest: Evaluated | None
    """None until the untrained model has been evaluated."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Status:
    objective: str
    n_done: int
    n_trials: int | None
    best: Trial | None
    running: list[Running]
    expected_end: float | None
    """A `time.time()`, once there is anything to go on."""

    @property
    def seconds_left(self) -> float | None:
        return None if self.expected_end is None else max(self.expected_end - time.time(), 0)


Watcher = Callable[[Status], None]


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
