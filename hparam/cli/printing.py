"""Plain output that reads the same in a terminal, a pipe or a log."""

import io
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hparam.base.errors import HparamError
from hparam.base.messages import figure, printable

WIDTH = 80
_STDOUT = 1


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> str:
    """Lay out columns. `align` has a `<` or a `>` for each."""
    grid = Table.grid(padding=(0, 2))
    for side in align:
        grid.add_column(justify="left" if side == "<" else "right")
    for row in (header, *rows):
        grid.add_row(*(Text(printable(str(cell))) for cell in row))

    text = io.StringIO()  # With no limit on the width, no value is wrapped or cropped.
    Console(file=text, width=sys.maxsize, force_terminal=False, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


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
    lines = [" " * indent + first]
    for flag in flags:
        if len(f"{lines[-1]} {flag} \\") <= WIDTH:
            lines[-1] += f" {flag}"
        else:
            lines.append(" " * (indent + 2) + flag)
    return " \\\n".join(map(printable, lines))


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
