"""Warns of inputs that a model may predict badly: odd cells, and values outside its range."""

import logging
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import listing
from hparam.exporting.signature import InputTensor
from hparam.ingest.tables.cells import Cells
from hparam.ingest.tables.parsing import Flags
from hparam.schema.schema import DATE_PARTS, Rows, date_parts, n_rows_in
from hparam.schema.statistics import InputStatistics, Statistics

log = logging.getLogger(__name__)

_MARGIN = 0.25
"""How far a value may lie outside the training range, as a share of that range."""


class InputCheck:
    """Counts suspicious rows, so that each kind of them gets only one warning."""

    def __init__(self, tensors: list[InputTensor], statistics: Statistics | None) -> None:
        self._tensors = tensors
        self._inputs = statistics.inputs if statistics else {}
        self._n_rows = 0
        self._n_rows_by_name: Counter[str] = Counter()
        self._flagged: dict[tuple[str, str], tuple[str, int]] = {}
        """The first place and the number of rows, by column and reason."""

    def flag(self, cells: Cells, is_odd: Flags, why: str) -> None:
        if is_odd.any():
            place, n_rows = self._flagged.get((cells.column, why)) or (cells.place(is_odd), 0)
            self._flagged[cells.column, why] = place, n_rows + int(is_odd.sum())

    def check_ranges(self, inputs: Rows) -> None:
        """Count the rows that have a value far outside the range of the training rows."""
        is_any_far = np.zeros(n_rows_in(inputs), dtype=bool)
        for array, statistics in self._inputs.items():
            tensors = [tensor for tensor in self._tensors if tensor.array == array]
            values, names = _as_stored(tensors, inputs, statistics)
            by_name = _is_far(values, statistics).reshape(len(values), -1, len(names))
            is_far = np.asarray(by_name.any(axis=1))
            is_any_far |= is_far.any(axis=1)
            for i in np.flatnonzero(is_far.any(axis=0)):
                self._n_rows_by_name[names[i]] += int(is_far[:, i].sum())
        self._n_rows += int(is_any_far.sum())

    def warn(self) -> None:
        for (_, why), (place, n_rows) in self._flagged.items():
            log.warning(f"{place}, {why}. Rows like that: {n_rows:,}.")
        if self._n_rows:
            counts = (f"{name} ({n_rows:,})" for name, n_rows in self._n_rows_by_name.most_common())
            log.warning(
                f"Rows far outside the usual range of training: {self._n_rows:,}, in "
                f"{listing(counts, 6)}. Check their units, or train on such rows."
            )


def _as_stored(
    tensors: list[InputTensor], inputs: Rows, statistics: InputStatistics
) -> tuple[NDArray[np.floating], list[str]]:
    """Return an array as its statistics see it, with one name, or one for each last index."""
    if tensors[0].column is None:
        values, name = inputs[tensors[0].name], tensors[0].array
        if values.ndim == 2 and not statistics.layout.grid:
            return values, [f"{name}[:, {i}]" for i in range(values.shape[1])]
        return values, [name]

    columns = []
    names: list[str] = []
    for tensor in tensors:
        values = inputs[tensor.name]
        if tensor.reading == "date":  # Only the day counts, because the other parts are cyclic.
            columns += [date_parts(values)[0], *[values * np.nan] * (len(DATE_PARTS) - 1)]
        else:
            columns.append(values)
        names += [repr(tensor.column)] * (len(columns) - len(names))
    return np.stack(columns, axis=-1), names


def _is_far(values: NDArray[np.floating], statistics: InputStatistics) -> NDArray[np.bool_]:
    """Flag values far from their channel's range. The model ignores a channel that never varied."""
    if statistics.low is None or statistics.high is None:
        return np.zeros(values.shape, dtype=bool)
    low = np.reshape(statistics.low, statistics.layout.channel_shape)
    high = np.reshape(statistics.high, statistics.layout.channel_shape)
    margin = np.where(high > low, _MARGIN * (high - low), np.inf)
    return np.asarray((values < low - margin) | (values > high + margin))
