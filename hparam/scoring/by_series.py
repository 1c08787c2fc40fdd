"""Scores each series of a model of windows on its own. Overall, the largest hide the others."""

from collections import defaultdict

import numpy as np

from hparam.base.records import Record
from hparam.schema.kinds import Floats
from hparam.schema.windows import Names
from hparam.scoring.elements import Elements


class SeriesError(Record):
    series: str
    error: float
    """The RMSE of numbers, after any transform, or the log-loss of classes."""
    share_of_level: float | None
    """That RMSE over the root mean square of the series' targets."""
    n_rows: int


class SeriesScorer:
    """Accumulates one head's errors, from blocks of any size."""

    def __init__(self) -> None:
        self._sums: dict[str, Floats] = defaultdict(lambda: np.zeros(4))
        self._has_classes = False

    def add(self, names: Names, elements: Elements, predicted: Floats) -> None:
        """`names` has the series of each row."""
        head, targets, weights = elements.head, elements.targets, elements.weights
        self._has_classes = head.rules.has_classes
        if self._has_classes:
            losses = head.rules.numpy_loss(head, targets, predicted, np.ones(len(weights)))
        else:
            losses = (head.transformed(predicted) - head.transformed(targets)) ** 2
        squares = 0.0 if self._has_classes or head.transform else targets**2

        distinct, which = np.unique(names, return_inverse=True)
        terms = (weights * losses, weights * squares, weights)
        sums = [np.bincount(which[elements.rows], x, len(distinct)) for x in terms]
        for name, own in zip(distinct, np.column_stack([*sums, np.bincount(which)]), strict=True):
            self._sums[name] += own

    def worst_first(self) -> list[SeriesError]:
        """Return the error of each series that had a target."""
        found = []
        for name, (losses, squares, weight, n_rows) in self._sums.items():
            if weight:
                error = losses / weight if self._has_classes else np.sqrt(losses / weight)
                share = float(np.sqrt(losses / squares)) if squares else None
                found.append(
                    SeriesError(series=name, error=error, share_of_level=share, n_rows=int(n_rows))
                )
        return sorted(found, key=lambda each: -each.error)
