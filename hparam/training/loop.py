"""The outer loop: evaluate, let the schedule and the hooks decide, train, and go round again."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hparam.data.split import Split
from hparam.models.network import Tensors
from hparam.policy.schedule import Observation, SchedulePlan, ScheduleState, Stop, advance
from hparam.schema.statistics import Statistics
from hparam.scoring.metrics import Scores
from hparam.scoring.objective import Objective
from hparam.scoring.tallies import Floats, LossTally
from hparam.study.history import Evaluation
from hparam.training.learner import Learner
from hparam.training.step import BlockReport

# A validation loss this many times the untrained model's is not coming back.
_DIVERGENCE = 1e4

# A run that is cut off at its full rate ends far from its best, so the rate falls towards a limit.
_COOLING_SHARE = 0.3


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


@dataclass(frozen=True, slots=True)
class Progress:
    history: tuple[Evaluation, ...]
    best: Evaluation


Hook = Callable[[Progress, ScheduleState], ScheduleState]
"""Called after each evaluation. It may return the schedule stopped, or with another rate."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """What ends a run between two evaluations."""

    max_rows: float = math.inf
    deadline: float = math.inf
    """A `time.time()`."""
    closing_evaluations: float = 0.0
    """How many evaluations' worth of time must be left at the end, before the deadline."""


@dataclass(kw_only=True, slots=True)
class LoopState:
    """With the learner's own state, all that it takes to carry on from between two blocks."""

    progress: Progress
    best_weights: list[NDArray[Any]]
    schedule: ScheduleState
    interval: Interval
    seconds: float = 0.0

    @property
    def rows_seen(self) -> int:
        return self.progress.history[-1].rows_seen + self.interval.n_rows


@dataclass(kw_only=True, slots=True)
class Loop:
    learner: Learner
    validation: Split
    plan: SchedulePlan
    objective: Objective
    watched: Mapping[str, Split] = field(default_factory=dict)
    hooks: Sequence[Hook] = ()
    limits: Limits = field(default_factory=Limits)
    heartbeat: Callable[[LoopState | None], None] = lambda _: None
    """Called before each block, trained or scored, with a state that is then fit to be saved."""

    rate_factor: float = 1.0
    """Scales the schedule's rate, without the schedule's knowing."""

    _started: float = field(init=False)
    _evaluation_seconds: float = 0.0

    def __post_init__(self) -> None:
        self._started = self._now()

    def begin(self, learning_rate: float, untrained_scores: Scores | None = None) -> LoopState:
        schedule = ScheduleState(batch_size=self.plan.batch_size, learning_rate=learning_rate)
        interval = Interval.begin(self.learner.averaged.statistics, schedule)
        untrained = self._evaluate(interval, None, untrained_scores)
        state = LoopState(
            progress=Progress((untrained,), untrained),
            best_weights=self.learner.averaged.keras_model.get_weights(),
            schedule=schedule,
            interval=interval,
        )
        self._consult_hooks(state)
        return state

    def run(self, state: LoopState, blocks: Iterator[Tensors]) -> Stop:
        """Train until something says stop, and leave `learner.averaged` at its best evaluation."""
        while not state.schedule.stop:
            self.advance(state, blocks)
        self.learner.averaged.keras_model.set_weights(state.best_weights)
        return state.schedule.stop

    def advance(self, state: LoopState, blocks: Iterator[Tensors]) -> None:
        """Train until an evaluation is due, evaluate, and decide how to go on."""
        history, interval = state.progress.history, state.interval
        loss_weights = self.objective.loss_weights(history[-1].scores)
        while not interval.is_over:
            self.heartbeat(state)
            self._train_block(state, blocks, loss_weights)

        latest = self._evaluate(interval, state)
        state.seconds = latest.seconds
        state.progress = replace(state.progress, history=(*history, latest))
        if self.objective.improves(latest.value, state.progress.best.value):
            state.progress = replace(state.progress, best=latest)
            state.best_weights = self.learner.averaged.keras_model.get_weights()

        if interval.has_diverged or _has_diverged(latest, history[0]):
            state.schedule = replace(state.schedule, stop=Stop.DIVERGED)
        elif limit := self._limit_reached(latest.rows_seen):
            state.schedule = replace(state.schedule, stop=limit)
        else:
            seen = Observation(latest.rows_seen, latest.value, interval.step_losses, loss_weights)
            state.schedule = advance(state.schedule, seen, self.plan, self.objective)
        self._consult_hooks(state)

    def _consult_hooks(self, state: LoopState) -> None:
        for hook in self.hooks:
            state.schedule = hook(state.progress, state.schedule)
        state.interval = Interval.begin(self.learner.averaged.statistics, state.schedule)

    def _train_block(
        self, state: LoopState, blocks: Iterator[Tensors], loss_weights: list[float]
    ) -> None:
        started, interval = time.perf_counter(), state.interval
        due = self.plan.next_evaluation(state.rows_seen)
        share_left = min(self._shares_left(state.rows_seen).values())
        cooling = min(max(share_left / _COOLING_SHARE, 0.01), 1)

        interval.learning_rate = rate = state.schedule.learning_rate * cooling * self.rate_factor
        for report in self.learner.train(next(blocks), interval.batch_size, rate, loss_weights):
            interval.add(report)
        if state.rows_seen >= due or interval.has_diverged or self._limit_reached(state.rows_seen):
            self.learner.settle()
            interval.is_over = True
        state.seconds += time.perf_counter() - started

    def _evaluate(
        self, interval: Interval, state: LoopState | None, scores: Scores | None = None
    ) -> Evaluation:
        def score(split: Split) -> Scores:
            return self.learner.score(split, heartbeat=lambda: self.heartbeat(state))

        started = time.perf_counter()
        scores = scores or score(self.validation)
        watched = {name: self.objective.value(score(x)) for name, x in self.watched.items()}
        self._evaluation_seconds = time.perf_counter() - started

        rows_seen, seconds = (state.rows_seen, state.seconds) if state else (0, 0.0)
        return Evaluation(
            rows_seen=rows_seen,
            epoch=rows_seen / self.plan.rows_per_epoch,
            seconds=seconds + self._evaluation_seconds,
            batch_size=interval.batch_size,
            learning_rate=interval.learning_rate,
            gradient_norm=interval.gradient_norm,
            training_losses=interval.losses,
            scores=scores,
            value=self.objective.value(scores),
            watched=watched,
        )

    def _shares_left(self, rows_seen: int) -> dict[Stop, float]:
        """By limit, how much is unspent: from 1 at the start to 0 or less."""
        end = self.limits.deadline - self.limits.closing_evaluations * self._evaluation_seconds
        return {
            Stop.TIME: 1 - (self._now() - self._started) / max(end - self._started, 1e-9),
            Stop.COST: 1 - rows_seen / self.limits.max_rows,
        }

    def _now(self) -> float:
        return (
            self.learner.replicas.from_chief(time.time) if self.limits.deadline < math.inf else 0.0
        )

    def _limit_reached(self, rows_seen: int) -> Stop | None:
        return next((stop for stop, x in self._shares_left(rows_seen).items() if x <= 0), None)


def _has_diverged(latest: Evaluation, untrained: Evaluation) -> bool:
    return not math.isfinite(latest.value) or not all(
        score.loss <= _DIVERGENCE * max(untrained.scores[name].loss, 1.0)
        for name, score in latest.scores.items()
    )
