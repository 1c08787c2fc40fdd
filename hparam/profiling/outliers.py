"""Names the few values of a target that lie so far out that squared error would see only them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hparam.base.errors import listing, setting
from hparam.data.quantiles import column_quantiles
from hparam.data.split import FileRows
from hparam.schema.kinds import Floats
from hparam.scoring.elements import Elements

_N_KEPT = 32
_N_SCALED_ROWS = 256
_ROWS_PER_OUTLIER = 20
_MIN_GAP = 5.0  # How many times as far out as any other value the outliers must be.
_MIN_SHARE = 0.25  # Of the squared distances of all the values.


class _Value(NamedTuple):
    distance: float
    value: float
    place: str


class OutlierFinder:
    """Keeps the values of one head that are farthest from the median of its first block."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._scale: tuple[Floats, Floats] | None = None
        self._farthest: list[_Value] = []
        self._n_values = 0
        self._squares = 0.0

    def add(self, elements: Elements, split: str, row_numbers: FileRows) -> None:
        """Add a block of a split. `row_numbers` start with that of its first row."""
        if len(elements.targets) == 0:
            return

        values, columns = elements.head.transformed(elements.targets), elements.columns
        median, spread = self._scale = self._scale or _median_and_spread(elements, values)
        distances = np.abs(values - median[columns]) / spread[columns]
        self._n_values += len(values)
        self._squares += float(np.square(distances).sum())

        rows, n_kept = elements.rows, min(_N_KEPT, len(values))
        for i in np.argpartition(distances, -n_kept)[-n_kept:]:
            place = f"row {row_numbers[int(rows[i])]:,} of the {split} split"
            self._farthest.append(_Value(distances[i], elements.targets[i], place))
        self._farthest = sorted(self._farthest, reverse=True)[:_N_KEPT]

    def warnings(self) -> Iterator[str]:
        distances = np.array([each.distance for each in self._farthest])
        distances = distances[: self._n_values // _ROWS_PER_OUTLIER + 1]
        is_gap = (distances[:-1] > _MIN_GAP * distances[1:]) & (distances[1:] > 0)
        is_heavy = np.square(distances[:-1]).cumsum() > _MIN_SHARE * self._squares
        if len(ends := np.flatnonzero(is_gap & is_heavy)):
            found = [f"{each.value:.7g} in {each.place}" for each in self._farthest[: ends[-1] + 1]]
            transform = setting(f"prepare.transforms.{self._name}", "asinh")
            yield (
                f"{self._name!r} has outliers, which outweigh its other values in training or in "
                f"the scores: {listing(found, 3)} (counting from 0). Correct them, or make them "
                f"missing. If they are real, add {transform}."
            )


def _median_and_spread(elements: Elements, values: Floats) -> tuple[Floats, Floats]:
    """Return each element's median and the width of its middle 80%, from some of a block's rows."""
    n_rows, n_elements = min(elements.n_rows, _N_SCALED_ROWS), elements.head.n_elements
    table = np.full((elements.n_rows, n_elements), np.nan)
    table.put(elements.positions, values)
    picks = np.linspace(0, elements.n_rows - 1, n_rows, dtype=np.intp)

    low, median, high = column_quantiles(table[picks], [0.1, 0.5, 0.9])
    widths = np.nan_to_num(high - low)
    spread = np.where(widths > 0, widths, widths.max() or 1.0)
    return np.where(np.isnan(median), np.median(values), median), spread
