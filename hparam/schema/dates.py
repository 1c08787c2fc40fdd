"""The numbers that a model reads in place of a date. The same arithmetic runs in the export."""

from typing import Any

DATE_PARTS = ("day", "hour", "weekday", "yearday")

_DAY = 86_400.0
_HOUR = 3_600.0
_YEAR_DAYS = 365.2425
_FIRST_WEEKDAY = 3.0  # 1970 began on a Thursday.


def date_parts(seconds: Any) -> list[Any]:
    """Take float64 seconds since 1970, as an array or a tensor. Each part fits float32."""
    day = seconds // _DAY
    return [day, seconds % _DAY / _HOUR, (day + _FIRST_WEEKDAY) % 7.0, day % _YEAR_DAYS]


def date_seconds(day: Any, hour: Any) -> Any:
    """Undo `date_parts`, given float64."""
    return day * _DAY + hour * _HOUR
