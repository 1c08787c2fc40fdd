"""The model of a student, and how much it trains. A student learns its teacher's outputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from hparam.policy.shrinking import ever_smaller
from hparam.policy.workload import Workload
from hparam.space.dimensions import Point

SHARE_OF_WEIGHTS = 0.1
"""Of its teacher's, unless the user gives a limit."""
UNITS = 4
"""The least training, as a search counts it."""
PASSES = 10
"""Over each lesson, which is a set of rows that the teacher has labelled."""
MAX_LESSON_ROWS = 100_000

_UNREGULARISED: Point = {"dropout": 0.0, "category_dropout": 0.0, "label_smoothing": 0.0}
_FAST_LEARNING: Point = {"learning_rate": 0.012, "weight_decay": 0.01}
_FOR_TABLES: Point = {
    "depth": 3,
    "width": 128,
    "members": 1,
    "activation": "gelu",
    "embedding": "piecewise",
    "embedding_size": 8,
    "learning_rate": 0.006,
}
_MIN_BINS = 63
_WIDTH_STEP, _MIN_WIDTH = 4, 16
_NARROWEST = 1 / 4  # Times the first choice's width.


def first_choice(leader: Point, workload: Workload) -> Point:
    """Return the largest student, for a teacher whose heaviest member is `leader`.

    A teacher's outputs have no noise, and it labels as many rows as are needed. So nothing has to
    keep a student from overfitting.
    """
    point = leader | _UNREGULARISED
    if workload.is_built_in:
        point |= _FAST_LEARNING | ({"optimizer": "muon"} if "optimizer" in leader else {})
    if workload.is_stacked:
        point |= _FOR_TABLES | {"bins": max(int(leader.get("bins", 0)), _MIN_BINS)}
    return point


@dataclass(frozen=True, slots=True)
class Sizes:
    """Ever smaller students."""

    narrower: list[Point]
    """The first choice, and the same with narrower layers and embeddings."""
    leaner: list[Point]
    """Those that only a limit justifies."""

    @classmethod
    def below(cls, first: Point, fixed: Point) -> Self:
        """No student changes the parameters that the user has `fixed`."""
        narrower = [point | fixed for point in _narrower(first)]
        leaner = ever_smaller(narrower[-1], fixed, fixed.get)
        return cls(narrower, list(leaner))


def _narrower(point: Point) -> Iterator[Point]:
    yield point
    widest = int(point.get("width", 0))
    for width in reversed(range(_MIN_WIDTH, widest, _WIDTH_STEP)):
        if width >= _NARROWEST * widest:
            size = math.ceil(int(point.get("embedding_size", 0)) * width / widest)
            yield point | {"width": width} | ({"embedding_size": size} if size else {})
