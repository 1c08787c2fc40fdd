"""Adds up what the step reports between two evaluations."""

import math

import numpy as np

from hparam.core.statistics import Statistics
from hparam.core.tallies import Floats, LossTally
from hparam.training.step import BlockReport


class Interval:
    def __init__(self, statistics: Statistics, batch_size: int) -> None:
        self.n_rows = 0
        self._batch_size = batch_size
        self._tallies = {name: LossTally() for name in statistics.heads}
        self._weights_per_row = np.array(
            [head.weight_per_row for head in statistics.heads.values()]
        )
        self._step_losses = [np.empty((0, len(statistics.heads)))]
        self._n_steps = 0
        self._norm_sum = 0.0

    def add(self, report: BlockReport) -> None:
        n_rows = len(report.row_losses)
        self.n_rows += n_rows
        self._n_steps += report.n_steps
        self._norm_sum += report.gradient_norm_sum

        starts = np.arange(0, n_rows, self._batch_size)
        batch_rows = np.diff(starts, append=n_rows)[:, None]
        with np.errstate(over="ignore", invalid="ignore"):  # Divergence is judged by the loop.
            sums = np.add.reduceat(report.row_losses, starts)
            self._step_losses.append(sums / (batch_rows * self._weights_per_row))
            for i, tally in enumerate(self._tallies.values()):
                tally.add(report.row_losses[:, i], report.row_weights[:, i])

    @property
    def has_diverged(self) -> bool:
        return not math.isfinite(self._norm_sum)

    @property
    def gradient_norm(self) -> float:
        return self._norm_sum / self._n_steps if self._n_steps else math.nan

    @property
    def losses(self) -> dict[str, tuple[float, float]]:
        return {name: (tally.mean, tally.standard_error) for name, tally in self._tallies.items()}

    @property
    def step_losses(self) -> Floats:
        return np.concatenate(self._step_losses)
