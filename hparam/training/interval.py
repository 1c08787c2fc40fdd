"""Adds up what the step reports between two evaluations."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from hparam.policy.schedule import ScheduleState
from hparam.schema.statistics import Statistics
from hparam.scoring.tallies import Floats, LossTally
from hparam.training.step import BlockReport


@dataclass(kw_only=True, slots=True)
class Interval:
    batch_size: int
    learning_rate: float
    """That of the latest step."""
    weights_per_row: Floats
    tallies: dict[str, LossTally]
    block_losses: list[Floats] = field(default_factory=list)
    """For each block, (steps, heads)."""
    n_rows: int = 0
    n_steps: int = 0
    norm_sum: float = 0.0
    is_over: bool = False
    """Whether only its evaluation is left to do."""

    @classmethod
    def begin(cls, statistics: Statistics, schedule: ScheduleState) -> Self:
        return cls(
            batch_size=schedule.batch_size,
            learning_rate=schedule.learning_rate,
            weights_per_row=np.array([head.weight_per_row for head in statistics.heads.values()]),
            tallies={name: LossTally() for name in statistics.heads},
        )

    def add(self, report: BlockReport) -> None:
        n_rows = len(report.row_losses)
        self.n_rows += n_rows
        self.n_steps += report.n_steps
        self.norm_sum += report.gradient_norm_sum

        starts = np.arange(0, n_rows, self.batch_size)
        batch_rows = np.diff(starts, append=n_rows)[:, None]
        with np.errstate(over="ignore", invalid="ignore"):  # Divergence is judged by the loop.
            sums = np.add.reduceat(report.row_losses, starts)
            self.block_losses.append(sums / (batch_rows * self.weights_per_row))
            for i, tally in enumerate(self.tallies.values()):
                tally.add(report.row_losses[:, i], report.row_weights[:, i])

    @property
    def has_diverged(self) -> bool:
        return not math.isfinite(self.norm_sum)

    @property
    def gradient_norm(self) -> float:
        return self.norm_sum / self.n_steps if self.n_steps else math.nan

    @property
    def losses(self) -> dict[str, tuple[float, float]]:
        return {name: (tally.mean, tally.standard_error) for name, tally in self.tallies.items()}

    @property
    def step_losses(self) -> Floats:
        return np.concatenate(self.block_losses)
