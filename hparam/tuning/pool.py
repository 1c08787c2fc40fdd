"""Runs tasks in long-lived local worker processes, over pipes."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Self, cast

from hparam.core import protocol
from hparam.core.protocol import Died, Evaluated, Event, Task, Verdict

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class _Worker:
    """One process. Its events, and finally its death, are put on a shared queue."""

    def __init__(self, events: "queue.SimpleQueue[tuple[_Worker, Event]]", log: Path) -> None:
        # A fresh interpreter, unlike multiprocessing, never runs the user's script a second time.
        with log.open("ab") as stderr:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hparam.runs.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the coordinator.
            )
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._events = events
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, message: Task | Verdict) -> None:
        with contextlib.suppress(OSError):  # The listener reports its death.
            protocol.send(self._stdin, message)

    def stop(self) -> None:
        self._process.kill()
        self._listener.join()
        with contextlib.suppress(OSError):
            self._stdin.close()

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as stdout:
            while (event := protocol.receive(stdout)) is not None:
                self._events.put((self, event))

        status = self._process.wait()
        cause = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        self._events.put((self, Died(f"its worker died ({cause})")))


class LocalPool:
    """Up to `size` workers, each started when a task first needs it."""

    def __init__(self, size: int, log: Path) -> None:
        self.size = size
        self._log = log
        self._events: queue.SimpleQueue[tuple[_Worker, Event]] = queue.SimpleQueue()
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Task] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (*self._idle, *self._busy):
            worker.stop()

    def submit(self, task: Task) -> None:
        worker = self._idle.pop() if self._idle else _Worker(self._events, self._log)
        self._busy[worker] = task
        worker.send(task)

    def next_event(self) -> tuple[Task, Event]:
        """Wait for news of a submitted task. Every event but `Evaluated` ends its task."""
        while True:
            worker, event = self._events.get()
            if isinstance(event, Evaluated):
                return self._busy[worker], event

            task = self._busy.pop(worker, None)
            if isinstance(event, Died):
                worker.stop()
                self._idle = [other for other in self._idle if other is not worker]
            else:
                self._idle.append(worker)
            if task:
                return task, event

    def answer(self, task: Task, verdict: Verdict) -> None:
        next(worker for worker, own in self._busy.items() if own is task).send(verdict)
