"""Sparse rows are lists of ids and of values. They are padded with zeros, which add nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError

MAX_ENTRIES = 2**14

_LEAST_COSTLY_ENTRIES = 256
_MOST_PADDING = 20


def padded(flat: NDArray[Any], lengths: NDArray[Any], source: object) -> NDArray[Any]:
    """Return (rows, longest) from all the rows' entries, one row after another."""
    longest = int(lengths.max(initial=1))
    if longest > MAX_ENTRIES:
        raise HparamError(
            f"{source} has a sparse row of {longest:,} entries, but the limit is {MAX_ENTRIES:,}. "
            "Keep each row's largest values."
        )
    rows = np.zeros((len(lengths), longest), flat.dtype)
    rows[np.arange(longest) < lengths[:, None]] = flat
    return rows


@dataclass(slots=True)
class RowLengths:
    """Finds a row so much longer than the others that padding them to its length is expensive."""

    _n_rows: int = 0
    _n_entries: int = 0
    _longest: int = 0
    _place: str = ""

    def add(self, values: NDArray[Any], source: str, first_row: int) -> None:
        lengths = np.count_nonzero(values.reshape(len(values), -1), axis=1)
        self._n_rows += len(lengths)
        self._n_entries += int(lengths.sum())
        if lengths.max() > self._longest:
            self._longest = int(lengths.max())
            self._place = f"{source}: row {first_row + lengths.argmax():,} (counting from 0)"

    def warnings(self) -> Iterator[str]:
        usual = (self._n_entries - self._longest) / max(self._n_rows - 1, 1)
        if self._longest > max(_MOST_PADDING * usual, _LEAST_COSTLY_ENTRIES):
            yield (
                f"{self._place} has {self._longest:,} entries, and the others {usual:,.0f} on "
                "average. Every row is padded to the longest, which costs space and time. Keep "
                "only the largest values of long rows."
            )
