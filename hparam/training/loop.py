"""The outer loop: train, evaluate, let the schedule and the hooks decide, and repeat.

The loop's inputs and its state come first. To follow a trial, start at `Loop.run`.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hparam.data.split import Split
from hparam.models.network import Tensors
from hparam.policy.schedule import Observation, SchedulePlan, ScheduleState, Stop, advance
from hparam.schema.kinds import Floats
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.scoring.scores import Scores
from hparam.scoring.tallies import LossTally
from hparam.study.history import Evaluation
from hparam.training.feed import Splits
from hparam.training.learner import Learner
from hparam.training.step import BlockReport

# A run has diverged once its validation loss is this many times the untrained model's.
_DIVERGENCE_FACTOR = 1e4
# In the heads' weights, a validation loss counts as at least these shares of two other losses.
_SHARE_OF_TRAINING_LOSS = 0.5
_SHARE_OF_UNTRAINED_LOSS = 1e-4


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """What ends a run, even between two evaluations. The rows and the deadline set its course."""

    max_rows: float = math.inf
    deadline: float = math.inf
    """When the run must be over, as a `time.time()`."""
    pause_rows: float = math.inf
    pause_seconds: float = math.inf
    """Either pauses the run, at its full rate. The seconds count only together with a deadline."""
    closing_evaluations: float = 0.0
    """How much time must be left before the deadline, counted in evaluations."""
    schedule_may_stop: bool = True
    """Whether converging, or reaching `schedule.max_epochs`, ends the run."""


# Checkpoints store the next three classes by the names of their fields. Do not rename those.


@dataclass(kw_only=True, slots=True)
class Interval:
    """The training since the last evaluation."""

    batch_size: int
    learning_rate: float
    """The rate of the latest step."""
    weights_per_row: Floats
    tallies: dict[str, LossTally]
    block_losses: list[Floats] = field(default_factory=list)
    """The loss of each step: one array of (steps, heads) for each block."""
    n_rows: int = 0
    n_steps: int = 0
    norm_sum: float = 0.0
    is_over: bool = False
    """Whether its rows are all trained, and only its evaluation is left."""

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
        with np.errstate(over="ignore", invalid="ignore"):  # The loop detects divergence.
            sums = np.add.reduceat(report.row_losses, starts)
            self.block_losses.append(sums / (batch_rows * self.weights_per_row))
            for i, tally in enumerate(self.tallies.values()):
                tally.add(report.row_losses[:, i], report.row_weights[:, i])

    @property
    def has_diverged(self) -> bool:
        return not math.isfinite(self.norm_sum)


@dataclass(frozen=True, slots=True)
class Progress:
    """The evaluations so far, starting with the untrained model's, and the best of them."""

    history: tuple[Evaluation, ...]
    best: Evaluation


@dataclass(kw_only=True, slots=True)
class LoopState:
    """All that a run needs to resume between two blocks, apart from the learner's own state."""

    progress: Progress
    best_weights: list[NDArray[Any]]
    schedule: ScheduleState
    interval: Interval
    seconds: float = 0.0

    @property
    def rows_seen(self) -> int:
        return self.progress.history[-1].rows_seen + self.interval.n_rows


Feed = Callable[[Splits, int, int], Iterator[Tensors]]
"""Returns the blocks of training rows, given the splits, the rows seen so far, and `pause_at`."""

Hook = Callable[[Progress, ScheduleState], ScheduleState]
"""Called after each evaluation. It returns the schedule, perhaps stopped or with another rate."""

Heartbeat = Callable[[LoopState | None], None]
"""Called before each block is trained or scored, with a state that can be saved (None at first)."""


@dataclass(kw_only=True, slots=True)
class Loop:
    """Trains a learner. Its methods take a `LoopState`, and update it in place."""

    learner: Learner
    feed: Feed
    plan: SchedulePlan
    objective: Objective
    hooks: Sequence[Hook] = ()
    limits: Limits = field(default_factory=Limits)
    heartbeat: Heartbeat = lambda _: None

    _started: float = field(init=False)
    _evaluation_seconds: float = field(init=False, default=0.0)
    _blocks: Iterator[Tensors] = field(init=False)
    _blocks_are_for: tuple[Splits, int] | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self._started = self._now()

    def begin(
        self, splits: Splits, learning_rate: float, untrained_scores: Scores | None = None
    ) -> LoopState:
        """Return the state of a new run. Score the untrained model, unless its scores are given."""
        schedule = ScheduleState(batch_size=self.plan.batch_size, learning_rate=learning_rate)
        interval = Interval.begin(self.learner.averaged.statistics, schedule)
        self.learner.count_targets(splits.training)  # Weights from another model bring its totals.
        untrained = self._evaluate(splits, interval, None, untrained_scores)
        state = LoopState(
            progress=Progress((untrained,), untrained),
            best_weights=self.learner.averaged.get_weights(),
            schedule=schedule,
            interval=interval,
        )
        self._begin_interval(state)
        return state

    def run(self, state: LoopState, splits: Splits, evaluate_at: int = 0) -> Stop:
        """Train until the run stops. Evaluate also after `evaluate_at` rows, and the last row."""
        marks = [int(rows) for rows in (evaluate_at, self.limits.max_rows) if rows < math.inf]
        while not state.schedule.stop:
            ahead = [rows for rows in marks if rows > state.rows_seen - state.interval.n_rows]
            self.advance(state, splits, pause_at=min(ahead, default=0))
        return state.schedule.stop

    def advance(
        self, state: LoopState, splits: Splits, *, pause_at: int = 0, rate_factor: float = 1.0
    ) -> None:
        """Train until the next evaluation, evaluate, and decide on the batch, the rate or a stop.

        `pause_at` is a count of rows at which an extra evaluation is due. `rate_factor` scales
        the learning rate for this call, and leaves the schedule's own rate as it is.
        """
        if self._blocks_are_for != (splits, pause_at):  # An open feed is kept, as it reads ahead.
            self._blocks = self.feed(splits, state.rows_seen, pause_at)
            self._blocks_are_for = splits, pause_at
        self.learner.count_targets(splits.training)

        history = state.progress.history
        interval = state.interval
        while not interval.is_over:
            self.heartbeat(state)
            self._train_block(state, splits, pause_at, rate_factor)

        latest = self._evaluate(splits, interval, state)
        state.seconds = latest.seconds
        is_best = self.objective.improves(latest.value, state.progress.best.value)
        state.progress = Progress((*history, latest), latest if is_best else state.progress.best)
        if is_best:
            state.best_weights = self.learner.averaged.get_weights()

        if interval.has_diverged or _has_diverged(latest, history[0]):
            state.schedule = replace(state.schedule, stop=Stop.DIVERGED)
        else:
            state.schedule = self._next_schedule(state)
        self._begin_interval(state)

    def _next_schedule(self, state: LoopState) -> ScheduleState:
        """Return the schedule after an evaluation. A pause changes nothing else about it."""
        *earlier, latest = state.progress.history
        limit = self._limit_reached(latest.rows_seen)
        if limit and limit != Stop.PAUSED:
            return replace(state.schedule, stop=limit)

        seen = Observation(
            latest.rows_seen,
            latest.value,
            np.concatenate(state.interval.block_losses),
            self._loss_weights(earlier),
            self._progress(latest.rows_seen),
        )
        may_stop = self.limits.schedule_may_stop
        schedule = advance(state.schedule, seen, self.plan, self.objective, may_stop)
        return replace(schedule, stop=schedule.stop or limit)

    def _train_block(self, state: LoopState, splits: Splits, pause_at: int, factor: float) -> None:
        """Train on the feed's next block, and end the interval if it is time to evaluate."""
        started = time.perf_counter()
        due = self.plan.next_evaluation(state.rows_seen, pause_at)
        decay = self.plan.decay(self._progress(state.rows_seen))

        interval = state.interval
        interval.learning_rate = rate = state.schedule.learning_rate * decay * factor
        loss_weights = self._loss_weights(state.progress.history)
        block = next(self._blocks)
        for report in self.learner.train(block, interval.batch_size, rate, loss_weights):
            interval.add(report)
        if state.rows_seen >= due or interval.has_diverged or self._limit_reached(state.rows_seen):
            self.learner.prepare_to_predict(splits.training)
            interval.is_over = True
        state.seconds += time.perf_counter() - started

    def _loss_weights(self, history: Sequence[Evaluation]) -> list[float]:
        """Return the heads' weights after these evaluations.

        A head that is solved, or that is far easier in validation than in training, would
        otherwise drown the gradients of the others.
        """
        untrained, latest = history[0], history[-1]
        floors = {
            name: max(
                _SHARE_OF_UNTRAINED_LOSS * untrained.scores[name].loss,
                _SHARE_OF_TRAINING_LOSS * loss,  # NaN before any training, which `max` passes over.
            )
            for name, (loss, _) in latest.training_losses.items()
        }
        return self.objective.loss_weights(latest.scores, floors)

    def _evaluate(
        self,
        splits: Splits,
        interval: Interval,
        state: LoopState | None,
        known_scores: Scores | None = None,
    ) -> Evaluation:
        """Score the averaged model on the validation split and on the watched ones."""

        def score(split: Split) -> Scores:
            return self.learner.score(split, lambda: self.heartbeat(state), self.objective)

        started = time.perf_counter()
        scores = known_scores or score(splits.validation)
        watched = {name: self.objective.value(score(x)) for name, x in splits.watched.items()}
        self._evaluation_seconds = time.perf_counter() - started

        rows_seen = state.rows_seen if state else 0
        earlier_seconds = state.seconds if state else 0.0
        return Evaluation(
            rows_seen=rows_seen,
            epoch=rows_seen / self.plan.rows_per_epoch,
            seconds=earlier_seconds + self._evaluation_seconds,
            batch_size=interval.batch_size,
            learning_rate=interval.learning_rate,
            gradient_norm=interval.norm_sum / interval.n_steps if interval.n_steps else math.nan,
            training_losses={n: (x.mean, x.standard_error) for n, x in interval.tallies.items()},
            scores=scores,
            value=self.objective.value(scores),
            watched=watched,
        )

    def _begin_interval(self, state: LoopState) -> None:
        """Let the hooks change the schedule, then start the next interval under it."""
        for hook in self.hooks:
            state.schedule = hook(state.progress, state.schedule)
        state.interval = Interval.begin(self.learner.averaged.statistics, state.schedule)

    def _limit_reached(self, rows_seen: int) -> Stop | None:
        limits, seconds = self.limits, self._now() - self._started
        if seconds >= self._seconds_allowed():
            return Stop.TIME
        if rows_seen >= limits.max_rows:
            return Stop.MAX_EPOCHS if limits.max_rows == self.plan.max_rows else Stop.COST
        if rows_seen >= limits.pause_rows or seconds >= limits.pause_seconds:
            return Stop.PAUSED
        return None

    def _progress(self, rows_seen: int) -> float:
        """Return the share of the run's course that is over: of its rows, or of its time."""
        by_time = (self._now() - self._started) / max(self._seconds_allowed(), 1e-9)
        return max(rows_seen / self.limits.max_rows, by_time)

    def _seconds_allowed(self) -> float:
        closing = self.limits.closing_evaluations * self._evaluation_seconds
        return self.limits.deadline - closing - self._started

    def _now(self) -> float:
        """Return the chief's time. Without a deadline, no clock is read."""
        if self.limits.deadline == math.inf:
            return 0.0
        return self.learner.replicas.from_chief(time.time)


def _has_diverged(latest: Evaluation, untrained: Evaluation) -> bool:
    are_bounded = (
        score.loss <= _DIVERGENCE_FACTOR * max(untrained.scores[name].loss, 1.0)
        for name, score in latest.scores.items()
    )
    return not (math.isfinite(latest.value) and all(are_bounded))
