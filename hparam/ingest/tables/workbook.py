"""Reads one sheet of an xlsx workbook."""

import itertools
import logging
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from hparam.base.errors import HparamError, listing, setting, suggestion
from hparam.ingest.tables.heading import HEADING_ROWS, find_heading, fold, usual_width
from hparam.ingest.tables.text import MAX_ROW_BYTES, opened, row_too_long
from hparam.ingest.tables.typed import Batch, Reader, Unreadable, declared_in, in_chunks
from hparam.schema.schema import Dialect
from hparam.settings.sources import ReadSettings

log = logging.getLogger(__name__)

_FORMULA = rb"<(\w+:)?f[ >]"
_UNCALCULATED = rb'fullCalcOnLoad="(1|true)"'


def open_workbook(
    path: Path, settings: ReadSettings, expected: Collection[str], trained: Dialect
) -> Reader:
    with opened(path) as file:
        has_formulas, is_uncalculated = _scan(file, path)
        title = _choose_sheet(
            _sheets(file, values=True), settings.sheet, trained.sheet, expected, path
        )

    def rows() -> Iterator[Sequence[Any]]:
        with opened(path) as file:
            stored = _sheets(file, values=True)[title]
            if not has_formulas:
                yield from stored.iter_rows(values_only=True)
                return
            written = _sheets(file, values=False)[title]
            for pair in zip(stored.iter_rows(), written.iter_rows(), strict=True):
                yield [_value(*cells, is_uncalculated) for cells in zip(*pair, strict=True)]

    first = list(itertools.islice(rows(), HEADING_ROWS))
    width = max(map(len, first), default=0)
    first = [_padded(row, width) for row in first]
    texts = [[_shown(cell) for cell in row] for row in first]
    heading = find_heading(texts, settings, expected, trained, str(path))

    def read() -> Iterator[Batch]:
        body = itertools.islice(rows(), heading.n_rows, None)
        return in_chunks((_padded(row, width) for row in body), width)

    declared = declared_in(first[heading.n_rows :])
    return Reader(heading, read, declared, dialect=Dialect(sheet=settings.sheet))


def _scan(file: IO[bytes], path: Path) -> tuple[bool, bool]:
    """Return whether a workbook has formulas, and whether it asks to have them calculated.

    This pass also refuses a huge cell, which openpyxl would load whole.
    """
    has_formulas = is_uncalculated = False
    with zipfile.ZipFile(file) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".xml")):
            member = archive.open(name)
            while block := member.read(MAX_ROW_BYTES):
                if len(block) == MAX_ROW_BYTES and b"<" not in block:
                    raise row_too_long(path)
                has_formulas = has_formulas or bool(re.search(_FORMULA, block))
                is_uncalculated = is_uncalculated or bool(re.search(_UNCALCULATED, block))
    return has_formulas, is_uncalculated


def _sheets(file: IO[bytes], *, values: bool) -> dict[str, Any]:
    import openpyxl  # It is slow to import, and other formats do not need it.

    with warnings.catch_warnings(action="ignore"):  # They are about styles and other unused parts.
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=values).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
    return {sheet.title: sheet for sheet in sheets}


def _choose_sheet(
    sheets: dict[str, Any],
    wanted: str | None,
    trained: str | None,
    expected: Collection[str],
    path: Path,
) -> str:
    """Return the sheet that is set, or else the only one with the table. Others may hold notes."""
    titles = list(sheets)
    if not titles:
        raise HparamError(
            f"{path} has no sheet that can be read. If it is a Strict Open XML workbook, save it "
            "as an ordinary Excel workbook, or as CSV."
        )
    if wanted is not None and wanted not in titles:
        raise HparamError(f"{path} has no sheet {wanted!r}. {suggestion(wanted, titles)}")
    if title := wanted or (trained if trained in titles else None):
        return title

    starts = {title: _first_rows(sheet) for title, sheet in sheets.items()}
    names = set(map(fold, expected))
    named = [title for title in titles if any(names <= {*map(fold, x)} for x in starts[title])]
    chosen = (named or titles)[0]
    width, _ = usual_width(starts[chosen])
    alike = [x for x in titles if (names and x in named) or usual_width(starts[x])[0] == width > 0]
    if len(alike) > 1:
        raise HparamError(
            f"{path} has such a table in each of the sheets {listing(alike)}. Choose one with "
            f"{setting('read.sheet', chosen)}, or save each as a file and give them all."
        )
    if len(titles) > 1:
        log.info(f"{path}: the sheet {chosen!r} is read.")
    return chosen


def _first_rows(sheet: Any) -> list[list[str]]:
    """Return the filled cells of a sheet's first rows, as text."""
    rows = itertools.islice(sheet.iter_rows(values_only=True), HEADING_ROWS)
    return [[_shown(cell) for cell in row if cell is not None] for row in rows]


def _value(stored: Any, written: Any, is_uncalculated: bool) -> Any:
    """Return a cell's value. A formula that a library wrote has no stored result, or 0."""
    is_absent = stored.value is None and stored.data_type == "n"
    if written.data_type == "f" and (is_absent or (is_uncalculated and stored.value == 0)):
        return Unreadable(
            f"has a formula without a stored result in cell {written.coordinate}. Open the "
            "workbook in a spreadsheet program, recalculate it and save it"
        )
    return stored.value


def _shown(cell: Any) -> str:
    """Return a cell as text, for finding the header. A formula is most likely a number."""
    if isinstance(cell, Unreadable):
        return "0"
    return "" if cell is None else str(cell).strip()


def _padded(row: Sequence[Any], width: int) -> list[Any]:
    return [*row, *[None] * (width - len(row))][:width]
