"""Dates and times as people write them, read as seconds since 1970. No zone means UTC."""

from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Order = Literal["dmy", "mdy"]

_TIME = r"(?:,? +|T)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_FIRST = rf"(?i)^(\d{{4}})[-/.](\d\d?)[-/.](\d\d?)({_TIME})?$"
_YEAR_LAST = rf"(?i)^(\d\d?)[-/.](\d\d?)[-/.](\d{{4}})({_TIME})?$"
_SHORT_YEAR = rf"(?i)^(\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d?-{_MONTH}-)(%s)({_TIME})?$"
_NAMED_MONTH = rf"(?i)^(\d\d?\.?[- ]{_MONTH}|{_MONTH} \d\d?),?[- ]\d{{4}}({_TIME})?$"


def look_like_dates(text: pa.Array) -> NDArray[np.bool_]:
    return _matches(_with_century(text), f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH}")


def need_order(text: pa.Array) -> NDArray[np.bool_]:
    """Which cells could have either the day or the month first."""
    return _matches(_with_century(text), _YEAR_LAST)


def orders_shown(text: pa.Array) -> set[Order]:
    """A number above 12 is a day. Those who write dates with points all put the day first."""
    text = text.filter(need_order(text))
    proofs: dict[Order, str] = {"dmy": r"^(1[3-9]|[23]\d|\d+\.)", "mdy": r"^\d+\D(1[3-9]|[23]\d)"}
    return {order for order, proof in proofs.items() if _matches(text, proof).any()}


def parse_dates(text: pa.Array, order: Order | None) -> NDArray[np.float64]:
    """Return NaN for each cell that is no date, or that needs an order when none is known."""
    if _matches(text, r"^\d{4}-\d\d-\d\d").all():
        with suppress(pa.ArrowInvalid):
            microseconds = text.cast(pa.timestamp("us")).cast(pa.int64())
            return np.asarray(microseconds, np.float64) / 1e6

    coded = text.dictionary_encode()
    spelt = pc.replace_substring_regex(_with_century(coded.dictionary), _YEAR_FIRST, r"\1-\2-\3\4")
    if order:
        rewritten = r"\3-\2-\1\4" if order == "dmy" else r"\3-\1-\2\4"
        spelt = pc.replace_substring_regex(spelt, _YEAR_LAST, rewritten)

    # pandas would take a month above 12 for a day, so it is shown only what it cannot misread.
    is_clear = _matches(spelt, _YEAR_FIRST) & _matches(spelt, r"^\d{4}-(0?[1-9]|1[0-2])-")
    clear = pd.Series(spelt.to_pylist(), dtype=object).where(
        is_clear | _matches(spelt, _NAMED_MONTH)
    )
    moments = pd.to_datetime(clear, format="mixed", utc=True, errors="coerce")
    seconds = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64)
    by_cell: NDArray[np.float64] = seconds[np.asarray(coded.indices)]
    return by_cell


def _with_century(text: pa.Array) -> pa.Array:
    """As spreadsheets have it: 00 to 29 are in this century, and 30 to 99 in the last."""
    for years, century in ((r"[0-2]\d", "20"), (r"[3-9]\d", "19")):
        text = pc.replace_substring_regex(text, _SHORT_YEAR % years, rf"\1{century}\2\3")
    return text


def _matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(text, pattern))
