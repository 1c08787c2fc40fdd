"""Builds a study's search space: defaults that suit the data, overridden by the user's."""

import itertools
from collections.abc import Sequence
from typing import Self

from pydantic import Field

from hparam.base.records import Record
from hparam.schema.statistics import Statistics
from hparam.settings.dimensions import Dimension, Range, every_value, nearest, widened
from hparam.settings.settings import Settings
from hparam.settings.space import DEFAULT_SPACE, MOST_MEMBERS, Embedding, Params, Point

# Beyond this many rows, a small network no longer overfits, so regularisation only wastes time.
_PLENTY_OF_ROWS = 300_000

# Each member has a head of its own, and training holds about ten copies of every weight.
_MAX_HEAD_WEIGHTS = 2_000_000
_MIN_UNITS = 64


class SearchSpace(Record):
    """The values that each parameter may take, and the trials to start with."""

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
        given = settings.space.given()
        listed = [*settings.enqueue, *inherited]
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

        points = [placed(point) for point in ({}, *listed)]
        distinct = [point for i, point in enumerate(points) if point not in points[:i]]
        return cls(dimensions=dimensions, initial_trials=distinct)


def first_params(statistics: Statistics, n_rows: int) -> Params:
    """Return the default model's parameters for data of this kind and size."""
    has_knots = any(each.knots for each in statistics.inputs.values())
    embedding: Embedding = "piecewise" if has_knots else "none"

    # On a grid each weight is used once per position, so even a narrow body is expensive.
    if statistics.has_mixer:
        width = _width(2.2 * n_rows**0.25, low=16, high=64)
        return Params(width=width, learning_rate=6e-3, dropout=0.0, embedding=embedding)
    if statistics.has_grid:
        width = _width(1.1 * n_rows**0.25, low=16, high=32)
        return Params(width=width, dropout=0.25, embedding=embedding)

    max_units = _max_units(statistics)
    if n_rows > _PLENTY_OF_ROWS:
        width = min(_width(9 * n_rows**0.25, low=192, high=384), max_units)
        return Params(width=width, dropout=0.0, embedding=embedding)

    width = min(_width(9 * n_rows**0.25, low=48, high=192), max_units)
    return Params(
        depth=2,
        width=width,
        weight_decay=0.3,
        dropout=0.2,
        embedding=embedding,
        members=min(4, max_units // width),
    )


def space_around(
    first: Params, statistics: Statistics, *, is_built_in: bool
) -> dict[str, Dimension]:
    """Return the default ranges around `first`. A parameter that has no effect gets one value."""
    max_units = _max_units(statistics)
    widest = min(2 * first.width, max_units)
    max_members = min(MOST_MEMBERS, max(max_units // widest, first.members))
    space = DEFAULT_SPACE | {
        "width": Range(low=first.width // 4, high=widest, log=True),
        "members": Range(low=1, high=max_members, log=True),
    }
    if first.embedding == "none" or not is_built_in:
        space["embedding"] = ["none"]
    if statistics.has_grid or not is_built_in or max_members == 1:
        space["members"] = [1]
    return space


def _max_units(statistics: Statistics) -> int:
    """Return the limit on width times members, which lets very large heads fit in memory."""
    n_outputs = sum(len(head.mean) for head in statistics.heads.values())
    return max(_MAX_HEAD_WEIGHTS // max(n_outputs, 1) // 16 * 16, _MIN_UNITS)


def _width(wanted: float, *, low: int, high: int) -> int:
    """Clip a width, and round it to a multiple of 16, for which matrix products are fastest."""
    return 16 * round(min(max(wanted, low), high) / 16)
