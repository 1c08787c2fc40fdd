"""Writes CSV in which the user's text stays text, in a spreadsheet and in a terminal."""

import re
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@].*\w", re.DOTALL)
_SIGNED_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?%?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def write_csv_rows(frame: "pd.DataFrame", file: IO[str], *, header: bool = True) -> None:
    safe = frame.rename(columns=_as_text)
    for i, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            safe.isetitem(i, [_as_text(cell) for cell in frame.iloc[:, i]])
    safe.to_csv(file, header=header, index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    """Escape control characters, and put an apostrophe before what a spreadsheet would run."""
    if not isinstance(cell, str):
        return cell
    is_formula = _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], cell)
    return f"'{text}" if is_formula else text
