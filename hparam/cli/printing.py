"""Plain output that reads the same in a terminal, a pipe or a log."""

import json
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hparam.base.csv_text import write_csv_rows
from hparam.base.messages import printable

if TYPE_CHECKING:
    import pandas as pd

WIDTH = 80


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> str:
    """Lay out columns. `align` has a `<` or a `>` for each."""
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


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


def print_csv(frame: "pd.DataFrame") -> None:
    write_csv_rows(frame, sys.stdout)
