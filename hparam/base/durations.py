"""Lengths of time, as people write and read them."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def _read(given: object) -> object:
    if not isinstance(given, str):
        return given

    number = r"\d+(?:\.\d+)?"
    compact = given.replace(" ", "").lower()
    if re.fullmatch(number, compact):
        return float(compact)
    if not re.fullmatch(rf"({number}[dhms])+", compact):
        raise ValueError(f"{given!r} is not a duration. Write it like 90s, 10m or 1h30m.")
    return sum(float(n) * _UNITS[unit] for n, unit in re.findall(rf"({number})(\w)", compact))


Seconds = Annotated[float, Field(gt=0), BeforeValidator(_read)]
"""A number, or text such as `10m`."""


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
