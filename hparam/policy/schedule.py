"""Decides batch size, learning rate and when to stop, as a pure function of the losses."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import NormalDist
from typing import Self

import numpy as np

from hparam.base.records import Record
from hparam.schema.kinds import Floats
from hparam.scoring.objective import Objective
from hparam.settings.settings import ScheduleSettings

_MAX_BATCH_VALUES = 2**22
_MAX_ROWS_PER_EVALUATION = 500_000
_EPOCHS = 200
_MAX_EPOCHS_BY_LENGTH = 2000
_PATIENCE_SHARE = 0.1
_DECAY_SHARE = 0.3
_EXPENSIVE_DECAY_SHARE = 0.9
_OVERFITTING = 0.03

RUNG_FACTOR = 3
"""Each rung is this many times as far as the one before, and one trial in this many passes it."""

_FALLING_Z = NormalDist().inv_cdf(0.51)
_OUTLIER_QUANTILE = 0.9


class Stop(StrEnum):
    """Why a run ended."""

    CONVERGED = "converged"
    MAX_EPOCHS = "max_epochs"
    TIME = "time"
    COST = "cost"
    HOOK = "hook"
    PRUNED = "pruned"
    DIVERGED = "diverged"
    TOO_LARGE = "max_parameters"
    TOO_SLOW = "max_latency_ms"

    @property
    def is_over_limit(self) -> bool:
        """Whether the model broke a serving limit, and so was never trained."""
        return self in (Stop.TOO_LARGE, Stop.TOO_SLOW)

    @property
    def disqualifies(self) -> bool:
        """Whether the model must not be served, even as part of an ensemble."""
        return self == Stop.DIVERGED or self.is_over_limit


class SchedulePlan(Record):
    """The schedule's settings, and the values that are derived from the size of the data."""

    settings: ScheduleSettings
    rows_per_epoch: int
    rows_per_evaluation: int
    batch_size: int
    max_batch_size: int
    patience: int
    min_gain: float
    first_rung_rows: int
    """Where the pruner first compares trials."""
    budget_rows: int | None
    """The rows that the default model trains on at length 1, unless `max_epochs` is set. A long
    training has no budget."""
    stops_on_overfitting: bool
    """Whether an error that rises far above its best ends the run at the next plateau."""
    decay_share: float | None
    """A run that is cut off at its full rate ends far from its best. So the rate falls during this
    last share of the time or the rows that it is allowed. With None, it does not fall."""

    @classmethod
    def fit(
        cls,
        settings: ScheduleSettings,
        n_training: int,
        n_validation: int,
        row_values: int = 1,
        *,
        has_grid: bool = False,
        n_folds: int = 1,
        budget_rows: int | None = None,
    ) -> Self:
        """Choose a value for each setting that the user left open.

        `n_validation` counts the rows that an evaluation scores.
        """
        # Scoring a row costs about a third of training on one, so evaluation stays under a tenth.
        interval = min(n_training, max(_MAX_ROWS_PER_EVALUATION, 4 * n_validation))
        if n_folds > 1:  # All the rows are scored, and an epoch has few steps.
            budget_epochs = (budget_rows or 0) / n_training
            interval = n_training * min(max(round(budget_epochs / 20), 2), 5)
        max_epochs = max(settings.max_epochs or _EPOCHS, 1)
        interval = min(settings.rows_per_evaluation or interval, math.ceil(max_epochs * n_training))

        span = min(interval, n_training)
        batch, max_batch = _batch_sizes(settings, span, row_values, n_folds, has_grid=has_grid)

        # A plateau should last long enough for the weight average to catch up.
        patience = min(max(round(200 * batch / interval / n_folds), 2), 12)
        # An epoch of rows with a grid costs tens of times as much, so it must gain more.
        min_gain = 0.01 if has_grid else 0.001

        first_rung = interval
        if budget_rows:
            first_rung = _first_rung(settings, budget_rows, interval, n_training, n_validation)
        return cls(
            settings=settings,
            rows_per_epoch=n_training,
            rows_per_evaluation=interval,
            batch_size=batch,
            max_batch_size=max_batch,
            patience=settings.patience or patience,
            min_gain=min_gain if settings.min_gain is None else settings.min_gain,
            first_rung_rows=first_rung,
            budget_rows=budget_rows,
            stops_on_overfitting=budget_rows is not None,
            decay_share=_DECAY_SHARE,
        )

    def for_replicas(self, n_replicas: int) -> Self:
        """Round the batch sizes up, so that each batch can be shared evenly."""
        sizes = {"batch_size": self.batch_size, "max_batch_size": self.max_batch_size}
        even = {name: n_replicas * math.ceil(size / n_replicas) for name, size in sizes.items()}
        return self.model_copy(update=even)

    def decay(self, share_left: float) -> float:
        """Return the factor on the learning rate, when that share of the run's limit is left."""
        if self.decay_share is None:
            return 1
        return min(max(share_left / self.decay_share, 0.01), 1)

    def next_evaluation(self, rows_seen: int, pause_at: int = 0) -> int:
        """Return the count of rows at which the next evaluation is due.

        One is due after each interval, at each rung within the first interval, and at `pause_at`.
        """
        rung = self.first_rung_rows
        while rung <= rows_seen:
            rung *= RUNG_FACTOR
        regular = self.rows_per_evaluation * (rows_seen // self.rows_per_evaluation + 1)
        due = rung if rung < self.rows_per_evaluation else regular
        return pause_at if rows_seen < pause_at < due else due

    @property
    def warmup_rows(self) -> int:
        return math.ceil(self.settings.warmup_epochs * self.rows_per_epoch)

    @property
    def max_rows(self) -> int:
        return math.ceil((self.settings.max_epochs or _EPOCHS) * self.rows_per_epoch)

    @property
    def longest(self) -> float:
        """The length beyond which the default model gets no more rows."""
        if self.settings.max_epochs or not self.budget_rows:
            return 1.0
        return _MAX_EPOCHS_BY_LENGTH * self.rows_per_epoch / self.budget_rows

    def rows_allowed(self, length: float, relative_cost: float) -> float:
        """Return how many rows a model may train on. At equal length, all get equal compute.

        It is infinite if `max_rows` comes first.
        """
        if self.budget_rows and not self.settings.max_epochs:
            n_units = min(length / relative_cost, self.longest)
            return max(n_units * self.budget_rows, self.warmup_rows)
        n_rows = max(length / relative_cost * self.max_rows, self.warmup_rows)
        return n_rows if n_rows < self.max_rows else math.inf

    def for_rows(self, n_rows: float, *, is_expensive: bool = False) -> Self:
        """Return the plan for a run that ends after so many rows.

        A long one waits longer on a plateau. On expensive data the rate falls almost throughout,
        which leaves fewer plateaus to wait on.
        """
        if n_rows == math.inf or self.settings.max_epochs:
            return self
        settings = self.settings.model_copy(update={"max_epochs": 2 * n_rows / self.rows_per_epoch})
        patience = round(_PATIENCE_SHARE * n_rows / self.rows_per_evaluation)
        changes = {
            "settings": settings,
            "patience": settings.patience or max(patience, self.patience),
            "decay_share": _EXPENSIVE_DECAY_SHARE if is_expensive else self.decay_share,
        }
        return self.model_copy(update=changes)


def _batch_sizes(
    settings: ScheduleSettings, n_rows: int, row_values: int, n_folds: int, *, has_grid: bool
) -> tuple[int, int]:
    """Return the first and the largest batch size, for an epoch or an interval of `n_rows`."""
    # About 100 steps in an epoch at first, and 12 at the end. With folds a step has many weights
    # to update, which takes more rows to repay.
    first_steps, last_steps, min_first = (100, 12, 16) if n_folds == 1 else (40, 3, 32)
    # Rows with a grid fill the processor even in small batches, which learn more per row.
    max_first, max_last = (64, 512) if has_grid else (256, 4096)

    limit = min(n_rows / last_steps, _MAX_BATCH_VALUES / row_values)
    usual_first = _power_of_two(min(n_rows / first_steps, limit / 2), low=min_first, high=max_first)
    first = settings.batch_size or usual_first
    usual_last = max(first, _power_of_two(limit, low=32, high=max_last))
    last = min(settings.max_batch_size or usual_last, n_rows)
    return min(first, last), last


def _first_rung(
    settings: ScheduleSettings, budget_rows: int, interval: int, n_training: int, n_validation: int
) -> int:
    """Return the rows before the first rung: few, but more costly to train on than a scoring."""
    if settings.max_epochs:
        budget_rows = min(budget_rows, int(settings.max_epochs * n_training))
    n_rows = max(budget_rows // RUNG_FACTOR**2, n_validation // 3, 1)
    if n_rows > interval * 3 // 4:
        n_rows = interval * round(n_rows / interval)
    return max(n_rows, math.ceil(settings.warmup_epochs * n_training))


def _power_of_two(limit: float, *, low: int, high: int) -> int:
    """Return the largest power of two up to `limit`, kept between `low` and `high`."""
    return 1 << int(math.log2(min(max(limit, low), high)))


@dataclass(frozen=True, slots=True)
class Observation:
    """What happened between two evaluations."""

    rows_seen: int
    value: float
    step_losses: Floats
    """(steps, heads)"""
    loss_weights: list[float]


@dataclass(frozen=True, kw_only=True, slots=True)
class ScheduleState:
    """The current batch size and rate, and the counts that detect a plateau."""

    batch_size: int
    learning_rate: float
    stop: Stop | None = None
    rows_seen: int = 0
    best: float | None = None
    """The value at the last gain that counted."""
    previous: float | None = None
    """The value at the latest evaluation."""
    stale_evaluations: int = 0
    n_cuts: int = 0
    gained_since_cut: bool = True
    recent_losses: tuple[Floats, ...] = ()
    """Step losses per evaluation since the last change, for the slope test."""


def advance(
    state: ScheduleState,
    seen: Observation,
    plan: SchedulePlan,
    objective: Objective,
    may_stop: bool = True,
) -> ScheduleState:
    """Return the schedule for the rows after an evaluation.

    On a plateau the batch grows, or else the rate is cut, or else the run stops if it `may_stop`.
    It does not stop while the error still falls, however slowly.
    """
    epochs_ended = seen.rows_seen // plan.rows_per_epoch - state.rows_seen // plan.rows_per_epoch
    is_falling = all(objective.improves(seen.value, x) for x in (state.best, state.previous))
    is_overfitting = _is_overfitting(state, seen.value, plan, objective)
    state = _observe(state, seen, plan, objective)
    can_grow = state.batch_size < plan.max_batch_size

    if may_stop and seen.rows_seen >= plan.max_rows:
        return replace(state, stop=Stop.MAX_EPOCHS)
    if plan.settings.growth == "epoch" and can_grow and epochs_ended:
        return _grow(state, plan, doublings=epochs_ended)
    if not _is_plateau(state, seen, plan):
        return state

    if may_stop and is_overfitting and seen.rows_seen >= plan.warmup_rows:
        return replace(state, stop=Stop.CONVERGED)
    if plan.settings.growth == "plateau" and can_grow:
        return _grow(state, plan, doublings=1)
    if state.n_cuts < plan.settings.max_cuts and state.gained_since_cut:
        rate = state.learning_rate * plan.settings.cut_factor
        state = _reset_patience(state)
        return replace(state, learning_rate=rate, n_cuts=state.n_cuts + 1, gained_since_cut=False)
    if not may_stop or is_falling or seen.rows_seen < plan.warmup_rows:
        return state
    return replace(state, stop=Stop.CONVERGED)


def forget_scores(state: ScheduleState) -> ScheduleState:
    """Reset the best score and the patience. Scores on new data do not compare with old ones."""
    return replace(_reset_patience(state), best=None)


def _observe(
    state: ScheduleState, seen: Observation, plan: SchedulePlan, objective: Objective
) -> ScheduleState:
    state = replace(state, rows_seen=seen.rows_seen, previous=seen.value)
    if plan.settings.detector == "slope":
        # Twice the window, so that a window's worth is left once the outliers are dropped.
        recent = (*state.recent_losses, seen.step_losses)[-2 * plan.settings.slope_window :]
        state = replace(state, recent_losses=recent)

    if objective.improves(seen.value, state.best, plan.min_gain):
        return replace(state, best=seen.value, stale_evaluations=0, gained_since_cut=True)
    return replace(state, stale_evaluations=state.stale_evaluations + 1)


def _is_overfitting(
    state: ScheduleState, value: float, plan: SchedulePlan, objective: Objective
) -> bool:
    """Return whether the error is far above its best, and rising. No larger batch mends that."""
    if not plan.stops_on_overfitting or state.best is None or state.previous is None:
        return False
    is_far = objective.improves(state.best, value, max(_OVERFITTING, 10 * plan.min_gain))
    return is_far and objective.improves(state.previous, value)


def _is_plateau(state: ScheduleState, seen: Observation, plan: SchedulePlan) -> bool:
    if plan.settings.detector == "patience":
        return state.stale_evaluations >= plan.patience

    # The whole window uses the same loss weights. A change in them would look like a trend.
    losses = np.concatenate(state.recent_losses) @ np.array(seen.loss_weights)
    return is_flat(losses, window=plan.settings.slope_window * len(seen.step_losses))


def _grow(state: ScheduleState, plan: SchedulePlan, doublings: int) -> ScheduleState:
    batch_size = min(state.batch_size << doublings, plan.max_batch_size)
    return replace(_reset_patience(state), batch_size=batch_size)


def _reset_patience(state: ScheduleState) -> ScheduleState:
    return replace(state, stale_evaluations=0, recent_losses=())


def is_flat(losses: Floats, window: int) -> bool:
    """Return whether the last `window` or more losses do not fall, with and without outliers."""
    if len(losses) < window:
        return False
    inliers = losses[losses <= np.quantile(losses, _OUTLIER_QUANTILE)]
    return min(steps_without_decrease(losses), steps_without_decrease(inliers)) >= window


def steps_without_decrease(losses: Floats) -> int:
    """Return the largest j for which a line through the newest j losses is not likely to fall."""
    if len(losses) < 3:
        return 0

    # Running sums give all fits at once. x counts backwards, so a fall has a positive slope.
    y = losses[::-1] - losses[-1]
    x = np.arange(len(y), dtype=np.float64)
    j = x[2:] + 1
    sum_y = y.cumsum()[2:]
    xx = (j**3 - j) / 12
    xy = (x * y).cumsum()[2:] - (j - 1) / 2 * sum_y
    yy = (y * y).cumsum()[2:] - sum_y**2 / j

    fall = xy / xx
    residual = np.maximum(yy - fall * xy, 0)
    standard_error = np.sqrt(residual / (j - 2) / xx)
    return int(j[fall <= _FALLING_Z * standard_error].max(initial=0))
