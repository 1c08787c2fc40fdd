"""Plain output that reads the same in a terminal, a pipe or a log."""

import io
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from hparam.base.errors import HparamError
from hparam.base.messages import figure, printable

WIDTH = 80
_STDOUT = 1


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> str:
    """Lay out columns. `align` has a `<` or a `>` for each."""
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def with_error(value: float | None, standard_error: float | None) -> str:
    return figure(value) + (f" ± {figure(standard_error, 2)}" if standard_error else "")


def paragraph(text: str, hanging: int = 0) -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        subsequent_indent=" " * hanging,
        break_on_hyphens=False,
        break_long_words=False,
    )


def command(line: str, indent: int) -> str:
    """Break a long command before its flags, so that it can still be pasted."""
    first, *flags = re.split(r" (?=--[a-z]+\b(?:[^']*'[^']*')*[^']*$)", line)  # Not within quotes.
    joined = [" " * indent + first]
    for flag in flags:
        fits = len(joined[-1]) + len(flag) + 3 <= WIDTH
        joined += [f"{joined.pop()} {flag}"] if fits else [" " * (indent + 2) + flag]
    return " \\\n".join(map(printable, joined))


class ReaderGoneError(Exception):
    """The program that was reading the standard output, such as `head`, has closed it."""


class _GuardedStream(io.FileIO):
    """A stream that discards all output after a failed write. Only stdout reports the failure."""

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


def guard_streams() -> None:
    """Replace stdout and stderr, so that no pipe, disk or locale can cause a traceback."""
    for descriptor, name in enumerate(("stdout", "stderr"), start=_STDOUT):
        stream = getattr(sys, name)
        if stream is not getattr(sys, f"__{name}__"):  # A caller is capturing it.
            continue
        if stream is None:  # It was closed, and the next file to be opened would take its place.
            _discard(descriptor)

        # ASCII means that no locale is set. In other encodings, what they lack is escaped.
        is_legacy = stream and stream.encoding not in ("ascii", "utf-8")
        escapes = is_legacy or name == "stderr"
        guarded = io.TextIOWrapper(
            io.BufferedWriter(_GuardedStream(descriptor, "w", closefd=False)),
            encoding=stream.encoding if is_legacy else "utf-8",
            errors="backslashreplace" if escapes else "surrogateescape",
            line_buffering=bool(stream and (stream.line_buffering or stream.write_through)),
        )
        setattr(sys, name, guarded)


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
