"""Where progress and warnings go. Modules log them under `hparam`; callers pick the outlet."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_logger = logging.getLogger("hparam")
_logger.setLevel(logging.DEBUG)
_logger.propagate = False


class _StandardError(logging.Handler):
    """Looks the stream up for each line, since a live display or a notebook may replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


class _File(logging.FileHandler):
    """A log that cannot be written is no reason to stop, nor to print a traceback for each line."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def to_stderr(*, quiet: bool = False) -> AbstractContextManager[None]:
    """`quiet` lets only warnings through."""
    return _attached(_StandardError(logging.WARNING if quiet else logging.INFO))


def to_file(path: Path) -> AbstractContextManager[None]:
    handler = _File(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    return _attached(handler)


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    _logger.addHandler(handler)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
