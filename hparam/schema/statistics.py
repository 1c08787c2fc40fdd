"""Statistics of the training split, which a model is built from. Each list is a flattened row."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, Strict

from hparam.base.records import Record
from hparam.schema.forecasts import Balance
from hparam.schema.kinds import Floats
from hparam.schema.layout import Layout
from hparam.schema.schema import Head

MIN_ROWS = 5
"""An export holds no statistic of fewer rows, nor two that differ by fewer."""
SOFT_LIMIT = 3.0
"""How many spreads from its centre a model lets a flat input's value lie."""

DataKind = Literal["flat", "sparse", "grid"]
"""`grid` if there are windows or any input has a grid, or else `sparse` if any input has ids."""


class Knots(Record):
    """Increasing bin edges of a continuous column. The bins hold about equal numbers of rows."""

    column: int
    values: list[float]

    def coarsened(self, n_bins: int) -> "Knots":
        """Return the edges of at most `n_bins` bins, made by joining neighbours."""
        picks = np.unique(np.linspace(0, len(self.values) - 1, n_bins + 1).round())
        return Knots(column=self.column, values=[self.values[int(i)] for i in picks])


class KernelFeatures(Record):
    """Each list has a value for each dilation, threshold and kernel, in that order."""

    thresholds: list[float]
    softnesses: list[float]
    """How far from its threshold a response counts fully. Sharp steps would differ by runtime."""
    means: list[float]
    spreads: list[float]


class InputStatistics(Record):
    layout: Layout
    center: list[float]
    """One per channel. In a flat row, each value is a channel."""
    spread: list[float]
    """0 for a channel that never varies."""
    low: list[float] | None = None
    high: list[float] | None = None
    """`low` and `high` are the means of each channel's most extreme rows. A forecast has none."""
    knots: list[Knots]
    """For the columns of a flat row that get an embedding."""
    fixed_features: KernelFeatures | None = None
    """For a signal that a body may read by those."""


class Trend(Record):
    """The part of a standardised target that is linear in some scaled columns, however far out."""

    columns: dict[str, list[int]]
    """By input, the places in its flattened rows."""
    slopes: list[list[float]]
    """For each of those columns in order, a slope for each element."""
    intercepts: list[float]
    spreads: list[float]
    """Per element, the standard deviation of what is left."""


class HeadStatistics(Record):
    mean: list[float]
    """Per output: the mean target after any transform, or the frequency of the class."""
    spread: list[float]
    """Per element: the standard deviation of a regression target, and otherwise 1."""
    weight_per_row: float
    """The mean total weight of a row's unmasked elements."""
    class_weights: list[float] | None = None
    """For each class, the factor on its examples' losses. Over the examples, their mean is 1."""
    trend: Trend | None = None
    balance: Balance | None = None
    """For a forecast whose errors grow with the size of its window."""
    stops_at_zero: bool = False
    """Whether it is a forecast of counts, or of other values that reach 0 and go no lower."""
    swing: float = 0.0
    """By about what share of a window's level its values vary. It is 0 where shares mean nothing,
    as after a log, or for values that are often negative."""

    def constant_prediction(self, head: Head) -> Floats:
        """Return the best prediction that ignores the inputs: one row, in the user's units."""
        return head.untransformed(self.prior(head))

    def prior(self, head: Head) -> Floats:
        """Return the mean targets as the loss weighs them, in the shape of one row's output."""
        means = np.reshape(self.mean, head.output_shape)
        if self.class_weights is None:
            return means
        weighted = head.rules.class_probabilities(means) * self.class_weights
        shares: Floats = weighted / weighted.sum(axis=-1, keepdims=True)
        return shares if head.rules.has_class_axis else shares[..., 1]


class Crosses(Record):
    """The combinations of categories that occur in some pairs of an input's columns.

    A row's key in a pair is `start + stride * first code + second code`.
    """

    pairs: list[list[int]]
    """Each is `[first column, second column, start, stride]`. A lone column has a stride of 0."""
    keys: list[int]
    """Increasing, and starting with -1, which stands for every combination that is not listed."""
    min_rows: int
    """A total of fewer rows reads as 0."""

    @property
    def replaced_columns(self) -> list[int]:
        """The columns that have so many categories that they get no embedding."""
        return [first for first, second, *_ in self.pairs if first == second]


class Sketch(Record):
    """A count sketch of some rows. It shows whether a file has many of them, but reveals none.

    Each row's hash chooses a bucket and a sign, and a bucket holds the sum of its rows' signs.
    """

    sums: list[int]


class Statistics(Record):
    inputs: dict[str, InputStatistics]
    """Only for numeric inputs, not for category codes or sparse ids."""
    heads: dict[str, HeadStatistics]
    kind: DataKind = "flat"
    bodies: dict[str, Annotated[tuple[str, ...], Strict(False)]] = Field(default_factory=dict)
    """For every input, the keys of the bodies that may read it, the likeliest first."""
    category_size: int | None = None
    """The features of each column of categories, if they are fixed whatever the parameters."""
    crosses: dict[str, Crosses] = Field(default_factory=dict)
    """For the inputs of category codes that can have a target encoding."""
    sketches: dict[str, Sketch] = Field(default_factory=dict)
    """By split, of the rows that a model may learn, to recognise a file that has them."""

    @property
    def signals(self) -> dict[str, InputStatistics]:
        """The inputs that run in time."""
        return {name: x for name, x in self.inputs.items() if x.layout.form in ("signal", "window")}

    def coarsened(self, n_bins: int) -> "Statistics":
        """Return these statistics with at most `n_bins` bins in each column."""
        inputs = {
            name: each.model_copy(update={"knots": [x.coarsened(n_bins) for x in each.knots]})
            for name, each in self.inputs.items()
        }
        return self.model_copy(update={"inputs": inputs})

    def class_shares(self, name: str, head: Head) -> list[float] | None:
        """Return each class's share of the training targets, if the head has classes."""
        if not head.classes:
            return None
        shares = np.reshape(self.heads[name].mean, [head.n_elements, -1]).mean(axis=0)
        return [float(share) for share in head.rules.class_probabilities(shares).ravel()]
