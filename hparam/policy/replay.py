"""The schedule that a trial followed up to its best evaluation, for a refit to follow again."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from hparam.base.records import Record


class Replay(Record):
    """The batch size and the learning rate at each of a trial's evaluations."""

    epochs: list[float]
    batch_sizes: list[int]
    learning_rates: list[float]

    @classmethod
    def of(cls, history: Sequence[Mapping[str, float]], best_epoch: float) -> Self:
        """A trial that was best untrained is followed to its first evaluation."""
        kept = history[: max(sum(row["epoch"] <= best_epoch for row in history), 2)]
        return cls(
            epochs=[float(row["epoch"]) for row in kept],
            batch_sizes=[int(row["batch_size"]) for row in kept],
            learning_rates=[float(row["learning_rate"]) for row in kept],
        )

    def between(self, start: float, end: float) -> tuple[int, float]:
        """Return the batch size and the rate for the training between two epochs."""
        middle = (start + min(end, self.epochs[-1])) / 2
        following = min(int(np.searchsorted(self.epochs, middle)), len(self.epochs) - 1)
        rate = np.interp(middle, self.epochs, self.learning_rates)
        return self.batch_sizes[following], float(rate)
