"""Runs tasks in long-lived local worker processes, and replaces those that die, hang or grow."""

import queue
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from hparam.base.durations import duration
from hparam.base.errors import HparamError
from hparam.base.records import Record
from hparam.pools.process import WorkerProcess
from hparam.study.protocol import Died, Ending, Event, Finished, Heartbeat, Message, Placement, Task

Wanted = TypeVar("Wanted", bound=Record)

POLL_SECONDS = 0.2
_STARTING_SECONDS = 60  # For importing TensorFlow, on top of the timeout.


@dataclass(slots=True)
class _Job:
    task: Task
    silent_seconds: float


class Pool(Protocol):
    """Where tasks run. Each ends with exactly one `Ending`."""

    @property
    def size(self) -> int:
        """How many tasks can run at once, just now."""

    def submit(self, task: Task) -> None: ...

    def send(self, task: Task, message: Message) -> None: ...

    def poll(self) -> tuple[Task, Event] | None:
        """Wait a moment for news of a submitted task."""

    def close(self) -> None: ...


class LocalPool:
    """A worker for each placement, started when a task first needs it."""

    def __init__(self, placements: Sequence[Placement], log: Path, hang_timeout: float) -> None:
        self.size = len(placements)
        self._vacant = list(placements)
        self._log = log
        self._hang_timeout = hang_timeout
        self._events: queue.SimpleQueue[tuple[WorkerProcess, Event]] = queue.SimpleQueue()
        self._idle: list[WorkerProcess] = []
        self._busy: dict[WorkerProcess, _Job] = {}
        self._last_poll = time.monotonic()

    def close(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.stop()

    def submit(self, task: Task) -> None:
        if self._idle:
            worker, credit = self._idle.pop(), 0
        else:
            worker = WorkerProcess(
                lambda *news: self._events.put(news), self._log, self._vacant.pop(0)
            )
            credit = _STARTING_SECONDS
        self._busy[worker] = _Job(task, -credit)
        worker.send(task)

    def send(self, task: Task, message: Message) -> None:
        next(worker for worker, job in self._busy.items() if job.task is task).send(message)

    def poll(self) -> tuple[Task, Event] | None:
        self._end_hung_workers()
        try:
            worker, event = self._events.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return None

        job = self._busy.get(worker)
        if isinstance(event, Ending):
            self._release(worker, is_dead=isinstance(event, Died))
        elif job:
            job.silent_seconds = 0
        return None if job is None or isinstance(event, Heartbeat) else (job.task, event)

    def _release(self, worker: WorkerProcess, *, is_dead: bool) -> None:
        was_busy = self._busy.pop(worker, None)
        if was_busy and not (is_dead or worker.has_grown()):
            self._idle.append(worker)
        elif was_busy or worker in self._idle:
            worker.stop()
            self._idle = [other for other in self._idle if other is not worker]
            self._vacant.append(worker.placement)

    def _end_hung_workers(self) -> None:
        # While this process was itself suspended, its workers could not be heard.
        now = time.monotonic()
        listened, self._last_poll = min(now - self._last_poll, 2 * POLL_SECONDS), now
        for worker, job in self._busy.items():
            job.silent_seconds += listened
            if job.silent_seconds > self._hang_timeout:
                job.silent_seconds = 0
                worker.give_up(f"it hung for {duration(self._hang_timeout)} (hang_timeout)")


def run_alone(pool: Pool, task: Task, wanted: type[Wanted]) -> Wanted:
    """Run one task on an idle pool. Raises HparamError with the reason if it fails."""
    pool.submit(task)
    while True:
        match pool.poll():
            case _, Finished(result):
                assert isinstance(result, wanted)
                return result
            case _, event if isinstance(event, Ending):
                raise HparamError(event.reason)
