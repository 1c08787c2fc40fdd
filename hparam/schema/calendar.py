"""The cycles of the calendar, which a forecast reads as waves."""

from typing import NamedTuple

from hparam.schema.schema import DAY, YEAR_DAYS


class Cycle(NamedTuple):
    part: str
    """Which of `DATE_PARTS` goes round in it."""
    period: float
    """In that part's units."""
    seconds: float
    n_harmonics: int
    """Enough to tell every hour, weekday or month from the others."""


CYCLES = (
    Cycle("hour", 24, DAY, 12),
    Cycle("weekday", 7, 7 * DAY, 3),
    Cycle("yearday", YEAR_DAYS, YEAR_DAYS * DAY, 6),
)
