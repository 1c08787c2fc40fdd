"""Whether a value lies at an end of its dimension, and how to let a search go past that end."""

import math
from typing import Any

from hparam.settings.dimensions import Dimension, Range
from hparam.settings.space import DEFAULT_SPACE, typed

_EDGE_SHARE = 0.1
_MOST_FACTOR = 4


def is_at_edge(dimension: Dimension, value: Any, is_high: bool) -> bool:
    numbers = _numbers(dimension)
    if len(numbers) < 2:
        return False
    end = numbers[-1] if is_high else numbers[0]
    if not isinstance(dimension, Range):
        return bool(value == end)

    scale = math.log if dimension.log else float
    return abs(scale(value) - scale(end)) <= _EDGE_SHARE * (scale(numbers[1]) - scale(numbers[0]))


def widened_text(name: str, dimension: Dimension, is_high: bool) -> str | None:
    """Return the dimension as TOML, about half as long again, or None if it cannot go further."""
    numbers = _numbers(dimension)
    end, other = (numbers[-1], numbers[0]) if is_high else (numbers[0], numbers[-1])
    further = _beyond(dimension, end, other)
    if all(isinstance(number, int) for number in numbers):
        further = math.ceil(further) if is_high else math.floor(further)
    try:
        if name in DEFAULT_SPACE:
            typed(name, further)
    except ValueError:
        return None

    if not isinstance(dimension, Range):
        return str(sorted([*numbers, further])).replace(" ", "")
    low, high = sorted([further, other])
    step = f",step={dimension.step:g}" if dimension.step else ""
    return f"{{low={low},high={high}{',log=true' if dimension.log else step}}}"


def _beyond(dimension: Dimension, end: float, other: float) -> float:
    half = (end - other) / 2
    if isinstance(dimension, Range) and dimension.step:
        whole_steps = math.ceil(abs(half) / dimension.step) * dimension.step
        return round(end + math.copysign(whole_steps, half), 12)

    is_log = dimension.log if isinstance(dimension, Range) else min(end, other) > 0
    if not is_log:
        return float(f"{end + half:.6g}")
    return float(f"{end * min(max(math.sqrt(end / other), 1 / _MOST_FACTOR), _MOST_FACTOR):.3g}")


def _numbers(dimension: Dimension) -> list[float]:
    """Return a range's ends, or the choices in order if all are numbers."""
    if isinstance(dimension, Range):
        return sorted({dimension.low, dimension.high})
    numbers = [x for x in dimension if not isinstance(x, str | bool)]
    return sorted(numbers) if len(numbers) == len(dimension) else []
