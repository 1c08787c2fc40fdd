"""What one study will try: the user's space laid over defaults that suit the data."""

import itertools
from collections.abc import Sequence
from typing import Self

from pydantic import Field

from hparam.base.records import Record
from hparam.schema.statistics import Statistics
from hparam.settings.dimensions import Dimension, Range, every_value, nearest, widened
from hparam.settings.settings import Settings
from hparam.settings.space import DEFAULT_SPACE, MOST_MEMBERS, Embedding, Params, Point

# Beyond this many rows, a small net no longer overfits, and what guards against that only costs.
_PLENTY_OF_ROWS = 300_000

# Each member has a head of its own, and training holds about ten copies of every weight.
_MOST_HEAD_WEIGHTS = 2_000_000
_NARROWEST_LIMIT = 64


class SearchSpace(Record):
    dimensions: dict[str, Dimension]
    initial_trials: list[Point] = Field(alias="openers")
    """The first trials, in order: the default, then those listed or inherited. Or a whole grid."""

    @classmethod
    def fit(
        cls,
        settings: Settings,
        statistics: Statistics,
        n_rows: int,
        inherited: Sequence[Point] = (),
    ) -> Self:
        given, listed = settings.space.given(), [*settings.enqueue, *inherited]
        first = first_params(statistics, n_rows)
        dimensions = space_around(first, statistics, is_built_in=not settings.code.model)
        for point in listed:
            dimensions |= {n: widened(dimensions[n], point[n]) for n in dimensions if n in point}
        dimensions |= given

        def placed(point: Point) -> Point:
            wanted = first.point | point
            return {name: nearest(each, wanted.get(name)) for name, each in dimensions.items()}

        if settings.sampler == "grid":
            axes = [every_value(name, dimension) for name, dimension in given.items()]
            grid = [placed(dict(zip(given, xs, strict=True))) for xs in itertools.product(*axes)]
            return cls(dimensions=dimensions, initial_trials=grid)

        initial_trials = [placed({})]
        for point in map(placed, listed):
            initial_trials += [] if point in initial_trials else [point]
        return cls(dimensions=dimensions, initial_trials=initial_trials)


def first_params(statistics: Statistics, n_rows: int) -> Params:
    has_knots = any(each.knots for each in statistics.inputs.values())
    embedding: Embedding = "piecewise" if has_knots else "none"

    # On a grid each weight is used once per position, so a narrow body costs as a wide MLP does.
    if statistics.has_mixer:
        width = _width(2.2 * n_rows**0.25, low=16, high=64)
        return Params(width=width, learning_rate=6e-3, dropout=0.0, embedding=embedding)
    if statistics.has_grid:
        width = _width(1.1 * n_rows**0.25, low=16, high=32)
        return Params(width=width, dropout=0.25, embedding=embedding)

    most_units = _most_units(statistics)
    if n_rows > _PLENTY_OF_ROWS:
        width = min(_width(9 * n_rows**0.25, low=192, high=384), most_units)
        return Params(width=width, dropout=0.0, embedding=embedding)

    width = min(_width(9 * n_rows**0.25, low=48, high=192), most_units)
    return Params(
        depth=2,
        width=width,
        weight_decay=0.3,
        dropout=0.2,
        embedding=embedding,
        members=min(4, most_units // width),
    )


def space_around(
    first: Params, statistics: Statistics, *, is_built_in: bool
) -> dict[str, Dimension]:
    """Parameters that can make no difference to the model are fixed."""
    most_units = _most_units(statistics)
    widest = min(2 * first.width, most_units)
    most_members = min(MOST_MEMBERS, max(most_units // widest, first.members))
    space = DEFAULT_SPACE | {
        "width": Range(low=first.width // 4, high=widest, log=True),
        "members": Range(low=1, high=most_members, log=True),
    }
    if first.embedding == "none" or not is_built_in:
        space["embedding"] = ["none"]
    if statistics.has_grid or not is_built_in or most_members == 1:
        space["members"] = [1]
    return space


def _most_units(statistics: Statistics) -> int:
    """Limit width times members, so that heads with thousands of outputs fit in memory."""
    n_outputs = sum(len(head.mean) for head in statistics.heads.values())
    return max(_MOST_HEAD_WEIGHTS // max(n_outputs, 1) // 16 * 16, _NARROWEST_LIMIT)


def _width(wanted: float, *, low: int, high: int) -> int:
    """Matrix products run fastest on multiples of 16."""
    return 16 * round(min(max(wanted, low), high) / 16)
