"""Makes up new rows from real ones, for a teacher to label. Their stored targets become wrong."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hparam.schema.schema import Array, Rows, Schema, n_rows_in
from hparam.schema.statistics import Statistics

_MAX_BORROWED_SHARE = 0.35
_UNKNOWN_SHARE = 0.02


@dataclass(frozen=True, slots=True)
class Mixing:
    """Gives each row some columns of another, and makes a few of its categories unknown.

    Inputs on a grid stay as they are. Mixed, they are so unlike real ones that they teach less.
    """

    schema: Schema
    statistics: Statistics

    def __call__(self, block: Rows, random: np.random.Generator) -> None:
        n_rows = n_rows_in(block)
        lenders = random.permutation(n_rows)
        shares = random.uniform(0, _MAX_BORROWED_SHARE, (n_rows, 1))
        for name in self.schema.inputs:
            array, values = self.schema.arrays[name], block[name]
            numbers = self.statistics.inputs.get(name)
            if array.sparse or self.schema.windows or (numbers and numbers.layout.grid):
                continue
            columns = _source_columns(array)
            is_borrowed = random.random((n_rows, columns.max() + 1)) < shares
            values[...] = np.where(is_borrowed[:, columns], values[lenders], values)
            if array.categories:
                values[random.random(values.shape) < _UNKNOWN_SHARE] = 0


def _source_columns(array: Array) -> NDArray[np.intp]:
    """Number a row's values. The parts of a date share a number."""
    places = np.arange(array.size).reshape(array.shape)
    if array.columns is None:
        return places
    return np.searchsorted(list(array.source_columns.values()), places, "right") - 1
