"""Plain output that reads the same in a terminal, a pipe or a log."""

import json
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def figure(value: float | None, digits: int = 5) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> str:
    """Lay out columns. `align` has a `<` or a `>` for each."""
    lines = [[_printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def paragraph(text: str, hanging: int = 0) -> str:
    return textwrap.fill(
        _printable(text), 80, subsequent_indent=" " * hanging, break_on_hyphens=False
    )


def _printable(text: str) -> str:
    """Names come from the user's files, and must not steer the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
