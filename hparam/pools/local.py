"""Runs tasks in long-lived local worker processes, and replaces those that die, hang or grow."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path

import psutil

from hparam.base.durations import duration
from hparam.pools.pool import POLL_SECONDS
from hparam.pools.resources import WORKER_BYTES
from hparam.runs.protocol import Died, Ending, Event, Heartbeat, Message, Placement, Task

TOLD_TO_STOP = "its worker was told to stop"

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_MAX_GROWTH = 1.15
_MAX_UNMEASURED_TASKS = 20
_TRACEBACK_SECONDS = 0.2
_STARTING_SECONDS = 60  # For importing TensorFlow, on top of the timeout.


class WorkerProcess:
    """One worker process, and the coordinator's end of the pipe to it."""

    def __init__(self, log: Path, placement: Placement) -> None:
        self.placement = placement
        self.task: Task | None = None
        self.silent_seconds: float = -_STARTING_SECONDS
        self._first_bytes: int | None = None
        self._n_tasks = 0
        self._kill_reason: str | None = None

        self.pipe, workers_end = Pipe()
        arguments = [placement.model_dump_json(), str(workers_end.fileno())]
        # A fresh interpreter, unlike multiprocessing's, never runs the user's script a second time.
        with workers_end, log.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hparam.worker.main", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[workers_end.fileno()],
                env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the coordinator.
            )

    def send(self, message: Task | Message) -> None:
        with suppress(OSError):  # `receive` reports its death.
            self.pipe.send(message)

    def receive(self) -> Event:
        """Return its next event. After the last one, that is its death."""
        self.silent_seconds = 0
        try:
            event: Event = self.pipe.recv()
        except (EOFError, OSError):
            return Died(self._kill_reason or _cause_of_death(self._process.wait()))
        return event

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
        self.silent_seconds = 0
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(_TRACEBACK_SECONDS)
        self._kill()

    def stop(self) -> None:
        self._kill()
        self._process.wait()
        self.pipe.close()

    def _kill(self) -> None:
        if self._process.returncode is None:
            with suppress(OSError):  # The group includes processes that the user's code started.
                os.killpg(self._process.pid, signal.SIGKILL)


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its worker was killed, perhaps for lack of memory"
    if status < 0:
        return f"its worker crashed ({signal.strsignal(-status)})"
    return f"its worker exited (status {status})" if status else TOLD_TO_STOP


class LocalPool:
    """A pool with one worker process per placement. Each starts when a task first needs it."""

    def __init__(self, placements: Sequence[Placement], log: Path, hang_timeout: float) -> None:
        self.size = len(placements)
        self._vacant = list(placements)
        self._log = log
        self._hang_timeout = hang_timeout
        self._workers: list[WorkerProcess] = []
        self._last_poll = time.monotonic()

    def close(self) -> None:
        for worker in list(self._workers):
            self._retire(worker)

    def submit(self, task: Task) -> None:
        worker = next((each for each in self._workers if each.task is None), None)
        if worker is None:
            worker = WorkerProcess(self._log, self._vacant.pop(0))
            self._workers.append(worker)
        worker.task = task
        worker.send(task)

    def send(self, task: Task, message: Message) -> None:
        for worker in list(self._workers):  # Dask's relay calls this from another thread.
            if worker.task is task:
                worker.send(message)

    def poll(self) -> tuple[Task, Event] | None:
        self._end_hung_workers()
        ready = wait([worker.pipe for worker in self._workers], POLL_SECONDS)
        if not ready:
            return None

        # Whoever was heard least recently goes first, so that no worker waits behind the others.
        speaking = [worker for worker in self._workers if worker.pipe in ready]
        worker = max(speaking, key=lambda each: each.silent_seconds)
        task, event = worker.task, worker.receive()
        if isinstance(event, Ending):
            worker.task = None
            if isinstance(event, Died) or worker.has_grown():
                self._retire(worker)
        return None if task is None or isinstance(event, Heartbeat) else (task, event)

    def _retire(self, worker: WorkerProcess) -> None:
        self._workers.remove(worker)
        worker.stop()
        self._vacant.append(worker.placement)

    def _end_hung_workers(self) -> None:
        # Time in which this process was suspended does not count as a worker's silence.
        now = time.monotonic()
        listened = min(now - self._last_poll, 2 * POLL_SECONDS)
        self._last_poll = now
        for worker in self._workers:
            if worker.task is not None:
                worker.silent_seconds += listened
            if worker.silent_seconds > self._hang_timeout:
                worker.kill_hung(f"it hung for {duration(self._hang_timeout)} (hang_timeout)")
