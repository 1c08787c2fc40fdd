"""One parameter's dimension, a range or a list of choices."""

import math
from typing import Self

from pydantic import Field, model_validator

from hparam.base.errors import listing
from hparam.base.records import Record

Choice = int | float | str | bool
Point = dict[str, Choice]
"""A value for each of a trial's parameters, built-in or custom, by name."""


class Range(Record):
    """The numbers from `low` to `high`, both included. Integers, if both ends are."""

    low: int | float
    high: int | float
    log: bool = False
    step: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}). Swap them.")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs low above 0, and no step. Set log = false.")
        if self.step and not _is_whole((self.high - self.low) / self.step):
            raise ValueError(f"steps of {self.step:g} from low do not end on high. Change one.")
        return self

    def __str__(self) -> str:
        steps = f" in steps of {self.step:g}" if self.step else ""
        return f"{self.low:g} to {self.high:g}{steps}"

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low + self.high, int) and _is_whole(self.step or 1)

    def nearest(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if self.step:
            value = round(self.low + round((value - self.low) / self.step) * self.step, 12)
        return round(value) if self.is_whole else float(value)

    @property
    def middle(self) -> float:
        middle = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        return self.nearest(middle)


def _is_whole(number: float) -> bool:
    return math.isclose(number, round(number), abs_tol=1e-9)


Dimension = Range | list[Choice]


def varies(dimension: Dimension) -> bool:
    return dimension.low < dimension.high if isinstance(dimension, Range) else len(dimension) > 1


def describe(dimension: Dimension) -> str:
    return str(dimension) if isinstance(dimension, Range) else listing(dimension)


def nearest(dimension: Dimension, value: Choice | None) -> Choice:
    """Return the allowed value most like `value`. Failing that, the middle or the first choice."""
    if isinstance(dimension, Range):
        if isinstance(value, int | float):
            return dimension.nearest(value)
        return dimension.middle

    numbers = [choice for choice in dimension if not isinstance(choice, str)]
    if numbers and isinstance(value, int | float):
        return min(numbers, key=lambda number: abs(number - value))
    return value if value is not None and value in dimension else dimension[0]


def widened(dimension: Dimension, value: Choice) -> Dimension:
    """Return a dimension that allows `value` too."""
    if nearest(dimension, value) == value:
        return dimension
    if isinstance(dimension, list):
        return [*dimension, value]

    assert not isinstance(value, str)
    low, high = min(dimension.low, value), max(dimension.high, value)
    return Range(low=low, high=high, log=dimension.log and low > 0)


def count_values(name: str, dimension: Dimension) -> int:
    """Count a dimension's values. Raises ValueError if it is continuous."""
    if isinstance(dimension, list):
        return len(dimension)
    if not (dimension.step or dimension.is_whole):
        raise ValueError(
            f"space.{name} is a continuous range, which a grid cannot cover. "
            "Give a list of values, or a step."
        )
    return round((dimension.high - dimension.low) / (dimension.step or 1)) + 1


def every_value(name: str, dimension: Dimension) -> list[Choice]:
    if isinstance(dimension, list):
        return dimension
    steps = range(count_values(name, dimension))
    return [dimension.nearest(dimension.low + i * (dimension.step or 1)) for i in steps]
