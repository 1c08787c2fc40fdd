"""Makes up new rows from real ones, for a teacher to label. Their stored targets become wrong."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.schema.statistics import Statistics

_MAX_BORROWED_SHARE = 0.35
_UNKNOWN_SHARE = 0.02


@dataclass(frozen=True, slots=True)
class Mixing:
    """Gives each row some columns of another, and makes a few of its categories unknown."""

    schema: Schema
    statistics: Statistics

    def __call__(self, block: Rows, random: np.random.Generator) -> None:
        n_rows = n_rows_in(block)
        lenders = random.permutation(n_rows)
        shares = random.uniform(0, _MAX_BORROWED_SHARE, (n_rows, 1))
        for name in self.schema.inputs:
            array, values = self.schema.arrays[name], block[name]
            if array.sparse or self.schema.windows:
                continue
            parts = self._parts(name)
            is_borrowed = random.random((n_rows, parts.max() + 1)) < shares
            values[...] = np.where(is_borrowed[:, parts], values[lenders], values)
            if array.categories:
                values[random.random(values.shape) < _UNKNOWN_SHARE] = 0

    def _parts(self, name: str) -> NDArray[np.intp]:
        """Number a row's values. Those of one date, or of one place on a grid, share a number."""
        array = self.schema.arrays[name]
        places = np.arange(array.size).reshape(array.shape)
        if array.columns:
            return np.searchsorted(list(array.source_columns.values()), places, "right") - 1
        if array.is_dense and (layout := self.statistics.inputs[name].layout).grid:
            n_positions, n_channels = layout.n_positions, layout.n_channels
            return places % n_positions if layout.has_channels_first else places // n_channels
        return places
