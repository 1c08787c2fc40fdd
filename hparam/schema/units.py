"""The independent unit of a data set, which its splits, folds and standard errors keep whole."""

from typing import Literal

from pydantic import Field

from hparam.base.records import Count, Record

UNIT = " unit"
"""The extra array of a block whose rows are not all independent: a number for each row's unit."""


class Unit(Record):
    """Which rows depend on each other."""

    kind: Literal["row", "copies", "group", "block", "time"]
    """A row alone, the rows with equal inputs, a group, a block of neighbours, or a stretch of
    time."""
    columns: list[str] = Field(default_factory=list)
    """The columns or arrays that name a group, or the one that holds the time."""
    n_rows: Count = 1
    """About how many rows a block or a stretch has."""
    duration: float = Field(default=1.0, gt=0)
    """Of a stretch, in seconds if the times are dates."""
    ids: list[str] = Field(default_factory=list)
    """The input columns by which a model can recall an id's targets, such as a patient's."""
