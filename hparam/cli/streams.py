"""Standard output and error that may be closed, full, or left by their reader."""

import io
import os
import sys
from typing import Any

from hparam.base.errors import HparamError

_STDOUT = 1


class ReaderGoneError(Exception):
    """Whatever read the standard output, such as `head`, has all that it wants."""


class _Outlet(io.FileIO):
    """Discards all output once a write has failed. Only lost results are an error."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            _discard(self.fileno())
            if self.fileno() != _STDOUT:
                return len(data)
            if isinstance(error, BrokenPipeError):
                raise ReaderGoneError from None
            raise HparamError(
                f"Cannot write to the standard output: {error.strerror}. Send it elsewhere, and "
                "run the command again."
            ) from None


def guard() -> None:
    """Replace the process's own streams by ones that fail in those ways only."""
    for descriptor, name in enumerate(("stdout", "stderr"), start=_STDOUT):
        stream = getattr(sys, name)
        if stream is not getattr(sys, f"__{name}__"):  # A caller is capturing it.
            continue
        if stream is None:  # It was closed, and the next file to be opened would take its place.
            _discard(descriptor)
        guarded = io.TextIOWrapper(
            io.BufferedWriter(_Outlet(descriptor, "w", closefd=False)),
            encoding=stream and stream.encoding,
            errors=stream.errors if stream else "ignore",
            line_buffering=bool(stream and (stream.line_buffering or stream.write_through)),
        )
        setattr(sys, name, guarded)


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
