"""What one study will try: the user's space laid over the defaults, and its opening trials."""

import itertools
from collections.abc import Sequence
from typing import Self

from pydantic import Field

from hparam.base.records import Record
from hparam.policy import defaults
from hparam.schema.statistics import Statistics
from hparam.settings.dimensions import Dimension, every_value, nearest, widened
from hparam.settings.settings import Settings
from hparam.settings.space import Point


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
        first = defaults.first_params(statistics, n_rows)
        dimensions = defaults.space_around(first, statistics, is_built_in=not settings.code.model)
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
