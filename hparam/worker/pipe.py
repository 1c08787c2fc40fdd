"""A worker's end of the pipes to its coordinator."""

import logging
import os
import queue
import sys
import threading
import time
from typing import IO, Any, NoReturn

from hparam.runs import protocol
from hparam.runs.protocol import Evaluated, Event, Heartbeat, LogLine, SaveAndExit, Task, Verdict

_HEARTBEAT_SECONDS = 0.5


class CoordinatorPipe:
    """Receives tasks and sends events, over the process's standard input and output."""

    def __init__(self) -> None:
        self.is_asked_to_leave = False
        self.has_work_to_save = False
        self._last_sent = 0.0

        # Keep the pipes private: other code prints to the log, and reads from /dev/null.
        self._outbox = os.fdopen(os.dup(1), "wb")
        inbox = os.fdopen(os.dup(0), "rb")
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._received: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def next_task(self) -> Task:
        self.has_work_to_save = False
        if self.is_asked_to_leave:
            self.leave()
        task: Task = self._received.get()
        return task

    def send(self, event: Event) -> None:
        self._last_sent = time.monotonic()
        protocol.send(self._outbox, event)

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

    def _listen(self, inbox: IO[bytes]) -> None:
        while (message := protocol.receive(inbox)) is not None:
            if isinstance(message, SaveAndExit):
                self.ask_to_leave()
            else:
                self._received.put(message)
        os._exit(0)  # The coordinator is gone, so nobody can use this worker's results.
