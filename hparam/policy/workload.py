"""What follows from the size and the shape of the data: folds, and the unit of compute."""

from dataclasses import dataclass

from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.space.sizes import is_flat

PLENTY_OF_ROWS = 300_000
"""Beyond this, a small network no longer overfits, so regularisation only wastes time."""

_FOLDS_UP_TO_ROWS = {5_000: 8, 40_000: 5}
_UNSTACKED_FOLDS_UP_TO_ROWS = {300: 5, 1_000: 3}  # These folds share no work.
_MIN_ROWS = 40
_MAX_FOLDED_VALUES = 2**23
_MAX_FOLDED_OUTPUTS = 256


@dataclass(frozen=True, kw_only=True, slots=True)
class Workload:
    """What a search has to learn from."""

    schema: Schema
    statistics: Statistics
    n_rows: int
    """In the training split, or pooled if there are folds."""
    n_folds: int = 1
    is_built_in: bool = True
    """Whether the model is hparam's own."""

    @property
    def is_expensive(self) -> bool:
        """Whether a search can afford to train only a few models to their best."""
        return self.has_grid or self.n_rows > PLENTY_OF_ROWS

    @property
    def has_grid(self) -> bool:
        return self.statistics.has_grid or self.schema.windows is not None

    @property
    def has_target_on_grid(self) -> bool:
        """Whether a target has a value for each item, step or cell of an input."""
        layouts = [each.layout for each in self.statistics.inputs.values()]
        return any(x.matches(head) for x in layouts for head in self.schema.heads.values())

    @property
    def is_table(self) -> bool:
        """Whether the model is the built-in MLP alone."""
        return self.is_built_in and is_flat(self.schema, self.statistics)

    @property
    def n_outputs(self) -> int:
        return sum(len(head.mean) for head in self.statistics.heads.values())

    def folds_that_pay(self) -> int:
        """Return how many folds to take, if these are the pooled rows and the user has no wish."""
        n_values = self.n_rows * sum(self.schema.arrays[x].size for x in self.schema.used_arrays)
        is_wide = n_values > _MAX_FOLDED_VALUES or self.n_outputs > _MAX_FOLDED_OUTPUTS
        if is_wide or self.has_target_on_grid or self.n_rows < _MIN_ROWS:
            return 1
        limits = _FOLDS_UP_TO_ROWS if self.is_table else _UNSTACKED_FOLDS_UP_TO_ROWS
        return next((n_folds for most, n_folds in limits.items() if self.n_rows <= most), 1)

    def budget_rows(self, n_validation: int) -> int:
        """Return the rows that the default model trains on at length 1: fewer epochs of more."""
        if self.has_grid:
            n_rows = 4_000 * self.n_rows**0.4
        elif self.n_folds > 1:
            n_rows = 800 * self.n_rows**0.5
        elif self.is_table and not self.is_expensive:
            n_rows = 16_000 * self.n_rows**0.35
        else:
            n_rows = 10_000 * self.n_rows**0.35
        # A complete trial is scored on every validation row, which must not take most of its time.
        return round(max(n_rows, n_validation))
