"""Formats text for people, and sends what modules log under `hparam` to stderr or a file."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from time import monotonic
from typing import TypeVar

from hparam.base.errors import HparamError

_logger = logging.getLogger("hparam")
_logger.setLevel(logging.DEBUG)
_logger.propagate = False
_IS_DAMAGE = "is_damage"
_PROGRESS_SECONDS = 15

Piece = TypeVar("Piece")


def figure(value: float | None, digits: int = 5) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def printable(text: str) -> str:
    """Escape control characters, so that text from the user's files cannot control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def code_span(text: str) -> str:
    """Quote text as Markdown code, in which nothing is a link, a formula or a tag."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


class _StandardError(logging.Handler):
    """Prints to the current `sys.stderr`, which a live display or a notebook may replace."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._damage_named: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if text in self._damage_named or sys.stderr is None:
            return
        if hasattr(record, _IS_DAMAGE):
            self._damage_named.add(text)
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # The work goes on, even if nothing reads its progress.
            print(prefix + text, file=sys.stderr, flush=True)


class _File(logging.FileHandler):
    """A log file whose failed writes are ignored, rather than printed as a traceback each."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def to_stderr(*, quiet: bool = False) -> AbstractContextManager[None]:
    """Print what is logged, unless a caller does so already. `quiet` lets only warnings through."""
    if any(isinstance(handler, _StandardError) for handler in _logger.handlers):
        return nullcontext()
    return _attached(_StandardError(logging.WARNING if quiet else logging.INFO))


@contextmanager
def muted() -> Iterator[None]:
    """Drop all that is logged, while work is repeated whose messages have been shown."""
    _logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        _logger.setLevel(logging.DEBUG)


def to_file(path: Path) -> AbstractContextManager[None]:
    handler = _File(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    return _attached(handler)


@contextmanager
def skipping_damage(consequence: str = "What needs it is left out.") -> Iterator[None]:
    """Warn of a file that cannot be read, once for each command, and go on without it."""
    try:
        yield
    except HparamError as error:
        _logger.warning(printable(f"{error} {consequence}"), extra={_IS_DAMAGE: True})


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    _logger.addHandler(handler)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


def tracked(
    pieces: Iterable[Piece], task: str, n_rows_in: Callable[[Piece], int], n_rows: int | None = None
) -> Iterator[Piece]:
    """Yield the pieces. On a terminal, show a progress bar once they have taken a second.

    Anywhere else, log a line at long intervals.
    """
    from rich.console import Console  # Only now, so that `--help` is quick.
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,} rows"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    counter = bar.add_task(printable(task), total=n_rows)
    show_at = monotonic() + (1 if bar.console.is_interactive else _PROGRESS_SECONDS)
    try:
        for piece in pieces:
            yield piece
            bar.advance(counter, n_rows_in(piece))
            if monotonic() < show_at:
                continue
            if bar.console.is_interactive:
                bar.start()
            else:
                state = bar.tasks[0]
                done = f"{state.percentage:.0f}%" if n_rows else f"{state.completed:,} rows"
                _logger.info(f"{task}: {done}.")
                show_at = monotonic() + _PROGRESS_SECONDS
    finally:
        bar.live.stop()
