"""Runs tasks in long-lived local worker processes, and replaces those that die, hang or grow."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import psutil

from hparam.base.durations import duration
from hparam.pools.pool import POLL_SECONDS
from hparam.pools.resources import WORKER_BYTES
from hparam.runs import protocol
from hparam.runs.protocol import Died, Ending, Event, Heartbeat, Message, Placement, Task

Report = tuple["WorkerProcess", Event]

TOLD_TO_STOP = "its worker was told to stop"

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_MAX_GROWTH = 1.15
_MAX_UNMEASURED_TASKS = 20
_TRACEBACK_SECONDS = 0.2
_STARTING_SECONDS = 60  # For importing TensorFlow, on top of the timeout.


class WorkerProcess:
    """One worker process. Another thread passes its events, and last its death, to `report`."""

    def __init__(self, report: Callable[[Report], None], log: Path, placement: Placement) -> None:
        self.placement = placement
        # A fresh interpreter, unlike multiprocessing, never runs the user's script a second time.
        with log.open("ab") as stderr:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hparam.worker.main", placement.model_dump_json()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the coordinator.
            )
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._report = report
        self._first_bytes: int | None = None
        self._n_tasks = 0
        self._kill_reason: str | None = None
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, message: Task | Message) -> None:
        with suppress(OSError, ValueError):  # The listener reports its death.
            protocol.send(self._stdin, message)

    def has_grown(self) -> bool:
        """Return whether it uses much more memory than after its first task. Call after each task.

        Memory-mapped data does not count. Only Linux reports it apart. Elsewhere, count the tasks.
        """
        self._n_tasks += 1
        try:
            memory = psutil.Process(self._process.pid).memory_info()
        except psutil.Error:
            return False
        if not hasattr(memory, "shared"):
            return self._n_tasks >= _MAX_UNMEASURED_TASKS

        held = memory.rss - memory.shared
        self._first_bytes = self._first_bytes or held
        return bool(held > max(_MAX_GROWTH * self._first_bytes, WORKER_BYTES))

    def kill_hung(self, reason: str) -> None:
        """Kill a worker that hangs, after it has written its traceback to the log."""
        self._kill_reason = reason
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(_TRACEBACK_SECONDS)
        self._kill()

    def stop(self) -> None:
        self._kill()
        self._listener.join()
        with suppress(OSError):
            self._stdin.close()

    def _kill(self) -> None:
        if self._process.returncode is None:
            with suppress(OSError):  # The group includes processes that the user's code started.
                os.killpg(self._process.pid, signal.SIGKILL)

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as stdout:
            while (event := protocol.receive(stdout)) is not None:
                self._report((self, event))

        status = self._process.wait()
        self._report((self, Died(self._kill_reason or _cause_of_death(status))))


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its worker was killed, perhaps for lack of memory"
    if status < 0:
        return f"its worker crashed ({signal.strsignal(-status)})"
    return f"its worker exited (status {status})" if status else TOLD_TO_STOP


@dataclass(slots=True)
class _Job:
    task: Task
    silent_seconds: float


class LocalPool:
    """A pool with one worker process per placement. Each starts when a task first needs it."""

    def __init__(self, placements: Sequence[Placement], log: Path, hang_timeout: float) -> None:
        self.size = len(placements)
        self._vacant = list(placements)
        self._log = log
        self._hang_timeout = hang_timeout
        self._events: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self._idle: list[WorkerProcess] = []
        self._busy: dict[WorkerProcess, _Job] = {}
        self._last_poll = time.monotonic()

    def close(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.stop()

    def submit(self, task: Task) -> None:
        if self._idle:
            worker = self._idle.pop()
            self._busy[worker] = _Job(task, silent_seconds=0)
        else:
            worker = WorkerProcess(self._events.put, self._log, self._vacant.pop(0))
            self._busy[worker] = _Job(task, silent_seconds=-_STARTING_SECONDS)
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
        if job is None:
            if worker in self._idle and isinstance(event, Died):
                self._idle.remove(worker)
                self._retire(worker)
            return None

        job.silent_seconds = 0
        if isinstance(event, Ending):
            del self._busy[worker]
            if isinstance(event, Died) or worker.has_grown():
                self._retire(worker)
            else:
                self._idle.append(worker)
        return None if isinstance(event, Heartbeat) else (job.task, event)

    def _retire(self, worker: WorkerProcess) -> None:
        worker.stop()
        self._vacant.append(worker.placement)

    def _end_hung_workers(self) -> None:
        # Time in which this process was suspended does not count as a worker's silence.
        now = time.monotonic()
        listened = min(now - self._last_poll, 2 * POLL_SECONDS)
        self._last_poll = now
        for worker, job in self._busy.items():
            job.silent_seconds += listened
            if job.silent_seconds > self._hang_timeout:
                job.silent_seconds = 0
                worker.kill_hung(f"it hung for {duration(self._hang_timeout)} (hang_timeout)")
