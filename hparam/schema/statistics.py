"""What a model takes from the training split before it learns anything. Lists are flat rows."""

import numpy as np

from hparam.base.records import Record
from hparam.schema.kinds import Floats
from hparam.schema.layout import Layout
from hparam.schema.schema import Head


class Knots(Record):
    """Rising values that cut a continuous column into bins of about as many rows each."""

    column: int
    values: list[float]


class InputStatistics(Record):
    layout: Layout
    center: list[float]
    """Per channel. Each value of a flat row is a channel of its own."""
    spread: list[float]
    """0 for a channel that never varies."""
    low: list[float] | None = None
    high: list[float] | None = None
    """The extremes of each channel. Format 1 has none."""
    knots: list[Knots]
    """For the columns of a flat row that get an embedding."""


class HeadStatistics(Record):
    mean: list[float]
    """Per output: the mean target after any transform, or the frequency of the class."""
    spread: list[float]
    """Per element: the standard deviation of a regression target, and otherwise 1."""
    weight_per_row: float
    """The mean total weight of a row's unmasked elements."""

    def constant_prediction(self, head: Head) -> Floats:
        """Return the best guess that ignores the inputs: one row, in the user's units."""
        return head.untransformed(np.reshape(self.mean, head.output_shape))


class Statistics(Record):
    inputs: dict[str, InputStatistics]
    """Inputs of category codes have none."""
    heads: dict[str, HeadStatistics]

    @property
    def has_grid(self) -> bool:
        return any(each.layout.grid for each in self.inputs.values())

    @property
    def has_mixer(self) -> bool:
        return any(each.layout.body == "mixer" for each in self.inputs.values())

    def class_shares(self, name: str, head: Head) -> list[float] | None:
        """Return each class's share of the training targets, if the head has classes."""
        if not head.classes:
            return None
        shares = np.reshape(self.heads[name].mean, [head.n_elements, -1]).mean(axis=0)
        return [float(share) for share in head.rules.class_probabilities(shares).ravel()]
