"""What a model takes from the training split before it learns anything. Lists are flat rows."""

import numpy as np
from numpy.typing import NDArray

from hparam.core.records import Record
from hparam.core.schema import Head


class Bin(Record):
    """The values of one column between two neighbouring quantiles."""

    column: int
    low: float
    high: float


class InputStatistics(Record):
    center: list[float]
    spread: list[float]
    """0 for a column that never varies."""
    bins: list[Bin]
    """For a piecewise-linear embedding. Only continuous columns have any."""


class HeadStatistics(Record):
    mean: list[float]
    """Per output: the mean target after any transform, or the frequency of the class."""
    spread: list[float]
    """Per element: the standard deviation of a regression target, and otherwise 1."""
    weight_per_row: float
    """The mean total weight of a row's unmasked elements."""

    def constant_prediction(self, head: Head) -> NDArray[np.float64]:
        """Return the best guess that ignores the inputs: one row, in the user's units."""
        return head.untransformed(np.reshape(self.mean, head.output_shape))


class Statistics(Record):
    inputs: dict[str, InputStatistics]
    """Inputs of category codes have none."""
    heads: dict[str, HeadStatistics]
