"""Numbers as people write them: with a decimal point or comma, grouped digits, and $ or %."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mark = Literal[".", ","]

_MINUS = "\N{MINUS SIGN}"
_GAPS = r" '\x{2019}\x{a0}\x{2009}\x{202f}"
_SYMBOL = "(?P<symbol>[$€£¥₹%])"
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}


def _pattern(decimal: Mark, grouping: str) -> str:
    in_threes = rf"[1-9]\d{{0,2}}([{grouping}]\d{{3}})+"
    in_lakhs = rf"[1-9]\d?([{grouping}]\d\d)+[{grouping}]\d{{3}}"
    digits = rf"(\d+|{in_threes}|{in_lakhs})([{decimal}]\d*)?|[{decimal}]\d+"
    return rf"(?i)^[-+{_MINUS}]?(({digits})(e[-+]?\d+)?|inf|infinity)$"


def fits(text: pa.Array, decimal: Mark) -> NDArray[np.bool_]:
    """Which cells are numbers, if that is the decimal mark and the other mark groups digits."""
    return np.asarray(pc.match_substring_regex(text, _pattern(decimal, _GAPS + _OTHER[decimal])))


def parse_numbers(text: pa.Array, decimal: Mark | None) -> NDArray[np.float64]:
    """Return NaN for each cell that is no number. With no mark known, `1,234` is none."""
    mark = decimal or "."
    grouping = _GAPS + (_OTHER[mark] if decimal else "")
    is_number = pc.match_substring_regex(text, _pattern(mark, grouping))

    plain = pc.replace_substring_regex(pc.if_else(is_number, text, "nan"), f"[{grouping}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, _MINUS, "-"), mark, ".")
    return np.asarray(plain.cast(pa.float64()))


def mark_shown(text: pa.Array) -> Mark | None:
    """Return the decimal mark that a column of numbers proves, as `1,5` does but `1,500` not."""
    with_point, with_comma = fits(text, "."), fits(text, ",")
    if (with_point | with_comma).mean() <= 0.5:
        return None

    lead = int((with_point & ~with_comma).sum()) - int((with_comma & ~with_point).sum())
    return None if lead == 0 else "." if lead > 0 else ","


def symbol_shown(text: pa.Array) -> str | None:
    """Return the currency or percent sign that most cells have."""
    found = pc.extract_regex(text, _SYMBOL).drop_null().field("symbol").to_pylist()
    return next((symbol for symbol in set(found) if found.count(symbol) > len(text) / 2), None)


def without_symbol(text: pa.Array, symbol: str) -> pa.Array:
    """Remove the sign from before or after each number. A cell without it becomes empty."""
    sign, space = re.escape(symbol), rf"[{_GAPS}]*"
    pattern = rf"^([-+{_MINUS}]?){sign}{space}(.+)$|^(.+?){space}{sign}$"
    bare = pc.replace_substring_regex(text, pattern, r"\1\2\3")
    return pc.if_else(pc.equal(bare, text), "", bare)
