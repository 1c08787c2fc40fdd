"""Turns the first Ctrl-C or SIGTERM into a request to stop. The second stops at once."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(slots=True)
class Interruption:
    is_requested: bool = False


@contextmanager
def deferred() -> Iterator[Interruption]:
    """Record a request to stop, and raise KeyboardInterrupt for it only when the block ends."""
    interruption = Interruption()

    def request(*_: object) -> None:
        if interruption.is_requested:
            raise KeyboardInterrupt
        interruption.is_requested = True

    is_main = threading.current_thread() is threading.main_thread()  # Only it gets signals.
    handled = [
        number
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)
    ]
    before = {number: signal.signal(number, request) for number in handled}
    try:
        yield interruption
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if interruption.is_requested:
        raise KeyboardInterrupt
