"""A recipe for each kind of data: its default model, and how its search spends the budget.

A recipe has two ends, for few rows and for many. Between them every number changes smoothly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hparam.policy import portfolio
from hparam.policy.workload import Workload
from hparam.space.dimensions import Choice, Point


@dataclass(frozen=True, kw_only=True, slots=True)
class Recipe:
    starts: Sequence[Point]
    """The models to start with on few rows, the default first."""
    on_many_rows: Point
    """What those become."""
    few_rows: int = 5_000
    many_rows: int = 30_000
    n_unscreened: int = 0
    """How many of them run one unit at once, on few rows. The others wait to be finalists."""
    unit_rows: float = 3000
    """A unit of training is this many rows, times the training rows to the power of 0.4."""
    finalist_length: float = 1.0
    """A finalist's units for each root of the number of trials, on few rows. On many it is 1."""
    width_in_a_second: float = 12
    """A model has no time to learn if it is wider than this, times a root of the time limit."""

    def plenty(self, n_rows: int) -> float:
        """Return 0 for few rows and 1 for many. Between them it follows the log of the rows."""
        share = math.log(n_rows / self.few_rows) / math.log(self.many_rows / self.few_rows)
        return min(max(share, 0.0), 1.0)

    def scaled(self, point: Point, n_rows: int) -> Point:
        """Return a model for few rows as it should be for so many."""
        plenty = self.plenty(n_rows)
        changes = {name: between(point[name], x, plenty) for name, x in self.on_many_rows.items()}
        return point | changes


_TABLE = Recipe(
    starts=portfolio.FOR_TABLES,
    on_many_rows=portfolio.LARGE_MLP,
    few_rows=30_000,
    many_rows=1_000_000,
    n_unscreened=4,
    unit_rows=9000,
    finalist_length=0.5,
    width_in_a_second=40,
)
RECIPES = {
    "table": _TABLE,
    # Sparse rows, or the user's own model on flat rows.
    "flat": replace(_TABLE, starts=[portfolio.SMALL_MLP], n_unscreened=1),
    "items": Recipe(
        starts=[portfolio.SMALL_MIXER],
        on_many_rows=portfolio.LARGE_MIXER,
        few_rows=1_000,
        many_rows=1_000_000,
        finalist_length=2.5,  # With dropout, a mixer learns slowly but goes on gaining.
    ),
    # Images, or the user's own model on any grid.
    "image": Recipe(starts=[portfolio.SMALL_IMAGE], on_many_rows=portfolio.LARGE_IMAGE),
    # Signals, windows, boards and fields, where the search also chooses the body.
    "grid": Recipe(starts=[portfolio.SMALL_GRID], on_many_rows=portfolio.LARGE_GRID),
}


def recipe_for(workload: Workload) -> Recipe:
    if workload.kind != "grid":
        return RECIPES["table" if workload.is_stacked else "flat"]
    if workload.searched_bodies:
        return RECIPES["grid"]
    has_items = any(each.layout.form == "items" for each in workload.statistics.inputs.values())
    return RECIPES["items" if has_items and workload.is_built_in else "image"]


def between(first: Choice, last: Choice, share: float) -> int | float:
    """Return the number that is a share of the way, by ratio unless an end is 0."""
    low, high = float(first), float(last)
    value: float = low * (high / low) ** share if low and high else low + (high - low) * share
    return round(value) if isinstance(last, int) else float(f"{value:.3g}")
