"""Finds where a table starts among rows of text, and what its columns are called."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hparam.base.errors import HparamError, listing
from hparam.schema.schema import Dialect
from hparam.settings.sources import ReadSettings

Row = Sequence[str]

HEADING_ROWS = 200

_VALUE = re.compile(
    r"[-+\N{MINUS SIGN}]?[.,]?\d[\d\s.,'/:+-]*([eT][-+]?\d[\d:.+Z-]*)?|true|false", re.I
)


@dataclass(frozen=True, slots=True)
class Heading:
    columns: list[str]
    n_rows: int
    """How many rows come before the first row of data."""
    has_header: bool


def fold(name: str) -> str:
    """Normalise a column name, so that case and spacing do not matter."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """Return the most common number of cells in non-blank rows, and the share of rows with it."""
    widths = Counter(len(row) for row in rows if any(row))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(widths.total(), 1)


def find_heading(
    rows: Sequence[Row],
    settings: ReadSettings,
    expected: Collection[str],
    trained: Dialect,
    source: str,
) -> Heading:
    """Find the header among a file's first rows. `expected` are columns that it should have."""
    width, _ = usual_width(rows)
    if width == 0 or (settings.skip_rows and settings.skip_rows >= len(rows)):
        raise HparamError(f"{source} is empty. Check the file.")

    known = {fold(name) for name in expected if not _VALUE.fullmatch(name)}
    start = _skip_titles(rows, width, known) if settings.skip_rows is None else settings.skip_rows
    body = [row for row in rows[start + 1 :] if len(row) == width and any(row)]
    first = _padded_header(list(rows[start]), body, width)

    if settings.header is not None:
        has_header = settings.header
    elif names := settings.names or trained.names:
        has_header = len({*map(fold, first)} & {*map(fold, names)}) > width / 2
    else:
        is_expected = bool(expected) and {*map(fold, expected)} <= {*map(fold, first)}
        has_header = is_expected or _is_header(first, body, known, {*settings.missing_texts})
    if has_header:
        return Heading(first, start + 1, has_header=True)
    return Heading(_names(width, settings, trained, source), start, has_header=False)


def _names(width: int, settings: ReadSettings, trained: Dialect, source: str) -> list[str]:
    """Name the columns of a file without a header. A later file may lack the targets."""
    if settings.names and len(settings.names) != width:
        raise HparamError(
            f"{source} has no header and {width} columns, but read.names has "
            f"{len(settings.names)}: {listing(settings.names)}. Name every column."
        )
    inputs = [name for name in trained.names if name not in trained.targets]
    fitting = [names for names in (settings.names, trained.names, inputs) if names]
    numbered = [f"column_{i + 1}" for i in range(width)]
    return next((names for names in fitting if len(names) == width), numbered)


def _padded_header(first: list[str], body: list[Row], width: int) -> list[str]:
    """Fit a header to the rows. It may lack a cell for a trailing separator or R's row names."""
    if len(first) == width - 1 and not any(row[-1] for row in body):
        return [*first, ""]
    if len(first) == width - 1 > 1 and all(row[0] == str(i + 1) for i, row in enumerate(body)):
        return ["", *first]
    return first if any(first[width:]) else first[:width]


def _skip_titles(rows: Sequence[Row], width: int, known: set[str]) -> int:
    """Return the index of the first row below any titles, which are short or mostly empty."""
    for index, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        names = {fold(cell) for cell in filled}
        if known and known <= names and len(filled) > width / 2:
            return index

    for index, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        is_data = any(_VALUE.fullmatch(cell) for cell in row[:1]) and len(row) > width / 2
        is_full = len(filled) >= min(width, max(2, (width + 1) // 2)) and len(row) >= width - 1
        if filled and (is_data or is_full or (len(row) == width and not row[0])):
            return index
    return 0


def _is_header(first: Row, body: list[Row], known: set[str], missing: set[str]) -> bool:
    """Return whether the first row is a header: whether its cells differ from those below."""
    if list(first) == [str(i) for i in range(len(first))] or not body:  # As pandas numbers them.
        return True

    n_like = n_unlike = 0
    for cell, column in zip(first, zip(*body, strict=True), strict=False):
        filled = [each for each in column if each.lower() not in missing]
        holds_values = sum(bool(_VALUE.fullmatch(each)) for each in filled) > len(filled) / 2
        if cell.lower() in missing:
            continue
        if cell in filled or (holds_values and _VALUE.fullmatch(cell)):
            n_like += 1
        elif holds_values or fold(cell) in known:
            n_unlike += 1
    return n_unlike > 0 or n_like == 0
