"""A recipe for each kind of data: its default model, and how its search spends the budget.

A recipe has two ends, for few rows and for many. Between them every number changes smoothly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hparam.policy.portfolio import PORTFOLIO
from hparam.policy.workload import Workload
from hparam.space.dimensions import Choice, Point

USUAL: Point = {
    "depth": 3,
    "width": 32,
    "activation": "relu",
    "optimizer": "muon",
    "learning_rate": 5e-3,
    "weight_decay": 0.05,
    "dropout": 0.0,
    "members": 1,
    "embedding": "piecewise",
    "embedding_size": 8,
    "bins": 31,
    "frequency": 0.3,
    "mixing": "shared",
    **dict.fromkeys(["category_dropout", "label_smoothing", "shift", "scaling", "noise"], 0.0),
}
"""What a starting trial has, unless its recipe or its body says otherwise."""

_UNREGULARISED: Point = {"dropout": 0.0, "category_dropout": 0.0, "label_smoothing": 0.0}
_SMALL_MLP: Point = {
    "depth": 2,
    "width": 64,
    "members": 4,
    "optimizer": "adamw",
    "learning_rate": 3e-3,
    "weight_decay": 0.3,
    "dropout": 0.2,
}
_LARGE_MLP: Point = _UNREGULARISED | {
    "width": 256,
    "members": 1,
    "learning_rate": 6e-3,
    "weight_decay": 0.01,
    "embedding_size": 2,
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Recipe:
    few_rows: int = 1_000
    many_rows: int = 1_000_000
    starts: Sequence[Point] = ({},)
    """The models to start with on few rows, the default first."""
    on_many_rows: Point = field(default_factory=dict)
    """What those become."""
    runs_starts_whole: bool = False
    """Whether they need no screening on few rows, where each is cheap and helps the ensemble."""
    unit_rows: float = 4000
    """A unit of training is this many rows, times the training rows to the power of 0.4."""
    finalist_length: float = 1.0
    """On few rows. On many it is 1."""

    def plenty(self, n_rows: int) -> float:
        """Return 0 for few rows and 1 for many. Between them it follows the log of the rows."""
        share = math.log(n_rows / self.few_rows) / math.log(self.many_rows / self.few_rows)
        return min(max(share, 0.0), 1.0)

    def scaled(self, point: Point, n_rows: int) -> Point:
        """Return a model for few rows as it should be for so many."""
        plenty = self.plenty(n_rows)
        changes = {name: between(point[name], x, plenty) for name, x in self.on_many_rows.items()}
        return point | changes


RECIPES = {
    "table": Recipe(
        few_rows=30_000,
        starts=PORTFOLIO,
        on_many_rows=_LARGE_MLP,
        runs_starts_whole=True,
        unit_rows=9000,
        finalist_length=0.5,
    ),
    # Sparse rows, or the user's own model on flat rows.
    "flat": Recipe(
        starts=[_SMALL_MLP],
        on_many_rows=_LARGE_MLP,
        runs_starts_whole=True,
        unit_rows=9000,
        finalist_length=0.5,
    ),
    "items": Recipe(starts=[{"width": 16}], on_many_rows={"width": 64}),
    # An image, or the user's own model on any grid.
    "image": Recipe(
        starts=[{"width": 16, "optimizer": "adamw", "learning_rate": 3e-3, "dropout": 0.25}],
        few_rows=30_000,
        on_many_rows={"width": 32},
    ),
    # Signals, windows, boards and fields, where the search also chooses the body.
    "grid": Recipe(
        few_rows=5_000,
        many_rows=30_000,
        starts=[{"dropout": 0.1, "label_smoothing": 0.05}],
        on_many_rows=_UNREGULARISED | {"weight_decay": 0.05},
    ),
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
