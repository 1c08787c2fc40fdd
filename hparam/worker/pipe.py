"""A worker's end of the pipe to its coordinator."""

import logging
import os
import queue
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from hparam.runs.protocol import Evaluated, Event, Heartbeat, LogLine, SaveAndExit, Task, Verdict

_HEARTBEAT_SECONDS = 0.5


class CoordinatorPipe:
    """Receives tasks and sends events, over a file descriptor that the process inherited."""

    def __init__(self, descriptor: int) -> None:
        self.is_asked_to_leave = False
        self.has_work_to_save = False
        self._last_sent = 0.0

        os.set_inheritable(descriptor, False)  # Or a child process would hide this one's death.
        self._connection = Connection(descriptor)
        self._received: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def next_task(self) -> Task:
        self.has_work_to_save = False
        if self.is_asked_to_leave:
            self.leave()
        task: Task = self._received.get()
        return task

    def send(self, event: Event) -> None:
        self._last_sent = time.monotonic()
        self._connection.send(event)

    def ask(self, evaluated: Evaluated) -> Verdict:
        self.send(evaluated)
        verdict: Verdict = self._received.get()
        return verdict

    def say(self, text: str, level: int = logging.INFO) -> None:
        self.send(LogLine(level, text))

    def heartbeat(self) -> None:
        """Tell the coordinator that the task is not hung. It is cheap to call this often."""
        if time.monotonic() - self._last_sent > _HEARTBEAT_SECONDS:
            self.send(Heartbeat())

    def ask_to_leave(self) -> None:
        """Exit now, unless there is work to save. In that case the loop saves it and exits."""
        self.is_asked_to_leave = True
        if not self.has_work_to_save:
            self.leave()

    def leave(self) -> NoReturn:
        try:
            sys.stdout.flush()
        finally:
            os._exit(0)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                message = self._connection.recv()
                if isinstance(message, SaveAndExit):
                    self.ask_to_leave()
                else:
                    self._received.put(message)
        os._exit(0)  # The coordinator is gone, so nobody can use this worker's results.
