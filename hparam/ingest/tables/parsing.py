"""Parses numbers, dates and durations as people write them.

Numbers may have a decimal point or comma, grouped digits, and a sign such as $ or %. Dates and
durations become seconds. A date without a time zone is in UTC.
"""

import re
from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hparam.schema.schema import DURATION, DateNumbers

Flags = NDArray[np.bool_]
Mark = Literal[".", ","]
Order = Literal["dmy", "mdy"]

_MINUS = "\N{MINUS SIGN}"
_SPACES = r" '\x{2019}\x{a0}\x{2009}\x{202f}"
_SYMBOL = "(?P<symbol>[$€£¥₹%])"
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
_ZONE = r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
_TIME = rf"(?:,? +|T){_CLOCK}(?:{_ZONE})?"
ZONED_PATTERN = f"(?i){_CLOCK}{_ZONE}$"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_FIRST = rf"(?i)^(\d{{4}})[-/.](\d\d?)[-/.](\d\d?)({_TIME})?$"
_YEAR_LAST = rf"(?i)^(\d\d?)[-/.](\d\d?)[-/.](\d{{4}})({_TIME})?$"
_SHORT_YEAR = rf"(?i)^(\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d?-{_MONTH}-)(%s)({_TIME})?$"
_NAMED_MONTH = rf"(?i)^(\d\d?\.?[- ]{_MONTH}|{_MONTH} \d\d?),?[- ]\d{{4}}({_TIME})?$"
_YEAR = r"(?:1[6-9]|2[0-2])\d\d"
_PERIOD = rf"(?i)^({_YEAR}(-(0[1-9]|1[0-2])|[- ]?Q[1-4]|[- ]{_MONTH})|{_MONTH}[- ]{_YEAR})$"
_HOURS = r"\d+:[0-5]\d:[0-5]\d(\.\d+)?"
DURATION_PATTERN = rf"^(-?\d+ days?(,? \+?{_HOURS})?|-?{_HOURS}|P-?\d+DT[\d.HM]+S)$"

DATE_DIGITS = ("yyyymmdd", "yyyymmddhhmmss")
_SIZES: dict[DateNumbers, tuple[float, float]] = {
    "serial": (1e4, 1e5),
    "yyyymmdd": (1.7e7, 2.3e7),
    "s": (1e8, 1e10),
    "ms": (1e11, 1e13),
    "yyyymmddhhmmss": (1.7e13, 2.3e13),
    "us": (1e14, 1e16),
    "ns": (1e17, 1e19),
}
"""The range of the numbers in each way of writing dates as numbers. They do not overlap."""
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SERIAL_OF_1970 = 25_569


def _pattern(decimal: Mark, grouping: str) -> str:
    in_threes = rf"[1-9]\d{{0,2}}([{grouping}]\d{{3}})+"
    in_lakhs = rf"[1-9]\d?([{grouping}]\d\d)+[{grouping}]\d{{3}}"
    digits = rf"(\d+|{in_threes}|{in_lakhs})([{decimal}]\d*)?|[{decimal}]\d+"
    return rf"(?i)^[-+{_MINUS}]?(({digits})(e[-+]?\d+)?|inf|infinity)$"


def are_numbers(text: pa.Array, decimal: Mark) -> Flags:
    """Flag the cells that are numbers with this decimal mark. The other mark may group digits."""
    return matches(text, _pattern(decimal, _SPACES + _OTHER[decimal]))


def parse_numbers(text: pa.Array, decimal: Mark | None) -> NDArray[np.float64]:
    """Return numbers, with NaN for other cells. Without a known mark, `1,234` gives NaN too."""
    mark = decimal or "."
    grouping = _SPACES + (_OTHER[mark] if decimal else "")
    is_number = pc.match_substring_regex(text, _pattern(mark, grouping))

    plain = pc.replace_substring_regex(pc.if_else(is_number, text, "nan"), f"[{grouping}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, _MINUS, "-"), mark, ".")
    return np.asarray(plain.cast(pa.float64()))


def detect_symbol(text: pa.Array) -> str | None:
    """Return the currency or percent sign that most cells have."""
    found = pc.extract_regex(text, _SYMBOL).drop_null().field("symbol").to_pylist()
    return next((symbol for symbol in set(found) if found.count(symbol) > len(text) / 2), None)


def without_symbol(text: pa.Array, symbol: str | None) -> pa.Array:
    """Remove a unit's sign from before or after each number. A cell without it becomes empty."""
    if symbol is None or symbol == DURATION:
        return text
    sign, space = re.escape(symbol), rf"[{_SPACES}]*"
    pattern = rf"^([-+{_MINUS}]?){sign}{space}(.+)$|^(.+?){space}{sign}$"
    bare = pc.replace_substring_regex(text, pattern, r"\1\2\3")
    return pc.if_else(pc.equal(bare, text), "", bare)


def look_like_dates(text: pa.Array) -> Flags:
    return matches(_with_century(text), f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH}|{_PERIOD}")


def need_order(text: pa.Array) -> Flags:
    """Flag the cells that could have either the day or the month first."""
    return matches(_with_century(text), _YEAR_LAST)


def detect_orders(text: pa.Array) -> set[Order]:
    """Return the orders that the dates prove. Above 12 is a day, and `1.2.2024` is day first."""
    text = text.filter(need_order(text))
    proofs: dict[Order, str] = {"dmy": r"^(1[3-9]|[23]\d|\d+\.)", "mdy": r"^\d+\D(1[3-9]|[23]\d)"}
    return {order for order, proof in proofs.items() if matches(text, proof).any()}


def parse_dates(text: pa.Array, order: Order | None) -> NDArray[np.float64]:
    """Return seconds since 1970, with NaN for other cells and for dates of unknown order.

    A month or a quarter stands for its first day.
    """
    if matches(text, r"^\d{4}-\d\d-\d\d").all():
        with suppress(pa.ArrowInvalid):
            microseconds = text.cast(pa.timestamp("us")).cast(pa.int64())
            return np.asarray(microseconds, np.float64) / 1e6

    coded = text.dictionary_encode()
    iso = pc.replace_substring_regex(_with_century(coded.dictionary), _YEAR_FIRST, r"\1-\2-\3\4")
    if order:
        rewritten = r"\3-\2-\1\4" if order == "dmy" else r"\3-\1-\2\4"
        iso = pc.replace_substring_regex(iso, _YEAR_LAST, rewritten)
    for quarter, month in enumerate(("01", "04", "07", "10"), 1):
        iso = pc.replace_substring_regex(iso, rf"(?i)^({_YEAR})[- ]?Q{quarter}$", rf"\1-{month}")

    # pandas would read a month above 12 as a day, so it gets only unambiguous dates.
    is_clear = matches(iso, _YEAR_FIRST) & matches(iso, r"^\d{4}-(0?[1-9]|1[0-2])-")
    is_clear |= matches(iso, f"{_NAMED_MONTH}|{_PERIOD}")
    clear = pd.Series(iso.to_pylist(), dtype=object).where(is_clear)
    moments = pd.to_datetime(clear, format="mixed", utc=True, errors="coerce")
    return np.asarray(_since_1970(moments)[np.asarray(coded.indices)])


def detect_date_numbers(numbers: NDArray[np.float64]) -> DateNumbers | None:
    """Return how these numbers would stand for dates, judging by their usual size."""
    known = np.abs(numbers[~np.isnan(numbers)])
    size = np.median(known) if len(known) else 0
    way = next((way for way, (low, high) in _SIZES.items() if low <= size < high), None)
    if way and way in DATE_DIGITS and np.isnan(from_numbers(known[:100], way)).mean() > 0.5:
        return None
    return way


def from_numbers(numbers: NDArray[np.float64], way: DateNumbers) -> NDArray[np.float64]:
    """Return seconds since 1970, and NaN for each number that is not a date."""
    if way in DATE_DIGITS:
        digits = pd.Series(numbers).map("{:.15g}".format)
        pattern = "%Y%m%d%H%M%S"[: len(way) - 2]
        whole = digits.where(digits.str.len() == len(way))
        return _since_1970(pd.to_datetime(whole, format=pattern, utc=True, errors="coerce"))

    if way == "serial":
        seconds = np.round((numbers - _SERIAL_OF_1970) * 86_400, 3)
    else:
        seconds = numbers / _TICKS_PER_SECOND[way]
    return np.where(np.abs(seconds) < 1e10, seconds, np.nan)  # From the year 1653 to 2286.


def parse_durations(values: pa.Array) -> NDArray[np.float64]:
    """Return seconds, from durations of any unit or from text. Any other cell gives NaN."""
    if pa.types.is_duration(values.type):
        ticks = np.asarray(values.cast(pa.int64()), np.float64)
        return ticks / _TICKS_PER_SECOND[values.type.unit]
    clear = pd.Series(values.to_pylist(), dtype=object).where(matches(values, DURATION_PATTERN))
    return np.asarray(pd.to_timedelta(clear, errors="coerce").dt.total_seconds(), np.float64)


def _since_1970(moments: "pd.Series[pd.Timestamp]") -> NDArray[np.float64]:
    epoch = pd.Timestamp("1970", tz="UTC").as_unit("s")
    return np.asarray((moments - epoch).dt.total_seconds(), np.float64)


def _with_century(text: pa.Array) -> pa.Array:
    """Complete two-digit years as spreadsheets do: 00 to 29 are 20xx, and 30 to 99 are 19xx."""
    for years, century in ((r"[0-2]\d", "20"), (r"[3-9]\d", "19")):
        text = pc.replace_substring_regex(text, _SHORT_YEAR % years, rf"\1{century}\2\3")
    return text


def matches(text: pa.Array, pattern: str) -> Flags:
    return np.asarray(pc.match_substring_regex(text, pattern))
