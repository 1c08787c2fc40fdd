"""What follows from the size and the shape of the data, such as how many folds to take."""

from dataclasses import dataclass

from hparam.schema.statistics import DataKind
from hparam.space.architecture import Family
from hparam.space.bodies import BODIES, BodySpec

_FOLDS_UP_TO_ROWS = {5_000: 8, 40_000: 5}
_UNSTACKED_FOLDS_UP_TO_ROWS = {300: 5, 1_000: 3}  # These folds share no work.
_SEARCHED_FORMS = ("signal", "window", "board", "field")
_MIN_ROWS = 40
_MAX_FOLDED_VALUES = 2**23
_MAX_FOLDED_OUTPUTS = 256


@dataclass(frozen=True, kw_only=True)
class Workload(Family):
    """What a search has to learn from."""

    n_rows: int
    """In the training split, or pooled if there are folds."""
    n_folds: int = 1

    @property
    def kind(self) -> DataKind:
        return self.statistics.kind

    @property
    def is_stacked(self) -> bool:
        """Whether the model is the built-in trunk alone, whose folds share their products."""
        return self.is_built_in and self.kind == "flat"

    @property
    def fold_discount(self) -> float:
        """What folds divide a trial's rows and a table's widths by.

        Its cost follows the rows and the square of the width, so it is the same with any folds.
        """
        return float(self.n_folds ** (1 / 3))

    @property
    def has_target_on_grid(self) -> bool:
        """Whether a target has a value for each item, step or cell of an input."""
        return any(each.layout.has_target(self.schema) for each in self.statistics.inputs.values())

    @property
    def searched_input(self) -> str | None:
        """The largest input whose body the search chooses, if there is one."""
        inputs = self.statistics.inputs
        names = [name for name, each in inputs.items() if each.layout.form in _SEARCHED_FORMS]
        if not (names and self.is_built_in):
            return None
        return max(names, key=lambda name: self.schema.arrays[name].size)

    @property
    def searched_bodies(self) -> list[BodySpec]:
        if self.searched_input is None:
            return []
        return [BODIES[key] for key in self.statistics.bodies[self.searched_input]]

    @property
    def n_outputs(self) -> int:
        return sum(len(head.mean) for head in self.statistics.heads.values())

    def folds_that_pay(self) -> int:
        """Return how many folds to take, if these are the pooled rows and the user has no wish."""
        n_values = self.n_rows * sum(self.schema.arrays[x].size for x in self.schema.used_arrays)
        is_wide = n_values > _MAX_FOLDED_VALUES or self.n_outputs > _MAX_FOLDED_OUTPUTS
        if is_wide or self.has_target_on_grid or self.n_rows < _MIN_ROWS:
            return 1
        limits = _FOLDS_UP_TO_ROWS if self.is_stacked else _UNSTACKED_FOLDS_UP_TO_ROWS
        return next((n_folds for limit, n_folds in limits.items() if self.n_rows <= limit), 1)
