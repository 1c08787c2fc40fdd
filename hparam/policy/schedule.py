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

EPOCHS = 200
"""The limit of a run that has no length and no `max_epochs`."""
_MAX_TRIAL_EPOCHS = 2000

# The first batch is about this many rows, times the training rows to a power. Rows with a grid
# fill the processor even in small batches, which learn more from each row.
_BATCH_ROWS, _GRID_BATCH_ROWS, _BATCH_POWER = 4.5, 3.0, 0.3
_GROWTH = 8  # The largest batch over the first.
_MAX_BATCH_VALUES = 2**22
_MIN_STEPS = {"patience": 4, "slope": 12}  # Between evaluations. A line needs points to be fitted.
_MIN_LARGEST_BATCH = 32
# The last shares of a run's course. Earlier growth would lose the noise that limits overfitting.
_GROWING_SHARE = 0.5
_DECAY_SHARE = 0.85
_MIN_DECAY = 0.01

_MAX_ROWS_PER_EVALUATION = 500_000
_ROWS_PER_SCORED_ROW = 3  # Scoring a row costs about a third of training on one.
_MIN_EVALUATIONS = 3  # In a unit of training.
_EVALUATIONS_PER_DOUBLING = 6

_PATIENCE_STEPS = 200  # A plateau should last long enough for the weight average to catch up.
_MIN_PATIENCE, _MAX_PATIENCE = 2, 12
_MIN_GAIN, _GRID_MIN_GAIN = 0.001, 0.01  # Rows with a grid cost more, so they must gain more.
_OVERFITTING = 0.03  # An error this far above its best, and by at least so many minimal gains.
_OVERFITTING_GAINS = 10

_FALLING_Z = NormalDist().inv_cdf(0.51)
_OUTLIER_QUANTILE = 0.9


class Stop(StrEnum):
    """Why a run ended."""

    CONVERGED = "converged"
    MAX_EPOCHS = "max_epochs"
    TIME = "time"
    COST = "cost"
    HOOK = "hook"
    PAUSED = "paused"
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
    is_trial: bool
    """A trial ends once it overfits, and the longer it has trained, the less often it is scored."""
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
        unit_rows: int | None = None,
    ) -> Self:
        """Choose a value for each setting that the user left open.

        `n_validation` counts the rows that an evaluation scores. Only trials have `unit_rows`.
        """
        worth_scoring = _ROWS_PER_SCORED_ROW * n_validation
        interval = min(n_training, max(_MAX_ROWS_PER_EVALUATION, worth_scoring))
        if unit_rows:
            n_epochs = round(min(worth_scoring, unit_rows / _MIN_EVALUATIONS) / n_training)
            interval = max(interval, n_epochs * n_training)
        max_epochs = max(settings.max_epochs or EPOCHS, 1)
        interval = min(settings.rows_per_evaluation or interval, math.ceil(max_epochs * n_training))

        usual_batch = (_GRID_BATCH_ROWS if has_grid else _BATCH_ROWS) * n_training**_BATCH_POWER
        batch, max_batch = _batch_sizes(
            settings, usual_batch, min(interval, n_training), row_values
        )
        patience = min(max(round(_PATIENCE_STEPS * batch / interval), _MIN_PATIENCE), _MAX_PATIENCE)
        min_gain = _GRID_MIN_GAIN if has_grid else _MIN_GAIN
        return cls(
            settings=settings,
            rows_per_epoch=n_training,
            rows_per_evaluation=interval,
            batch_size=batch,
            max_batch_size=max_batch,
            patience=settings.patience or patience,
            min_gain=min_gain if settings.min_gain is None else settings.min_gain,
            is_trial=unit_rows is not None,
            decay_share=_DECAY_SHARE,
        )

    def for_replicas(self, n_replicas: int) -> Self:
        """Round the batch sizes up, so that each batch can be shared evenly."""
        sizes = {"batch_size": self.batch_size, "max_batch_size": self.max_batch_size}
        even = {name: n_replicas * math.ceil(size / n_replicas) for name, size in sizes.items()}
        return self.model_copy(update=even)

    def decay(self, progress: float) -> float:
        """Return the factor on the learning rate, once that share of a run's course is over."""
        if self.decay_share is None:
            return 1
        return min(max((1 - progress) / self.decay_share, _MIN_DECAY), 1)

    def batch_due(self, progress: float) -> int:
        """Return the batch size that a run has at least, once that share of its course is over."""
        n_doublings = math.ceil(math.log2(self.max_batch_size / self.batch_size))
        n_due = math.ceil(n_doublings * min(max(1 - (1 - progress) / _GROWING_SHARE, 0), 1))
        return min(self.batch_size << n_due, self.max_batch_size)

    def next_evaluation(self, rows_seen: int, pause_at: int = 0) -> int:
        """Return the count of rows at which the next evaluation is due. One is at `pause_at`."""
        gap = self.rows_per_evaluation * self._spacing(rows_seen)
        due = gap * (rows_seen // gap + 1)
        return pause_at if rows_seen < pause_at < due else due

    def patience_after(self, rows_seen: int) -> int:
        """Return the evaluations that make a plateau. Further apart, fewer span the same steps."""
        spaced = math.ceil(self.patience / self._spacing(rows_seen))
        return self.settings.patience or max(spaced, _MIN_PATIENCE)

    def _spacing(self, rows_seen: int) -> int:
        """Return how many times `rows_per_evaluation` lie between two evaluations by now."""
        if self.settings.rows_per_evaluation or not self.is_trial:
            return 1
        n_intervals = rows_seen // self.rows_per_evaluation
        return _power_of_two_up_to(n_intervals / _EVALUATIONS_PER_DOUBLING)

    @property
    def warmup_rows(self) -> int:
        return math.ceil(self.settings.warmup_epochs * self.rows_per_epoch)

    @property
    def max_rows(self) -> int:
        usual = _MAX_TRIAL_EPOCHS if self.is_trial else EPOCHS
        return math.ceil((self.settings.max_epochs or usual) * self.rows_per_epoch)


def _batch_sizes(
    settings: ScheduleSettings, usual: float, n_rows: int, row_values: int
) -> tuple[int, int]:
    """Return the first and the largest batch size, for an epoch or an interval of `n_rows`."""
    by_steps = max(n_rows / _MIN_STEPS[settings.detector], _MIN_LARGEST_BATCH)
    limit = _power_of_two_up_to(min(by_steps, n_rows, _MAX_BATCH_VALUES / row_values))
    first = settings.batch_size or min(1 << round(math.log2(usual)), math.ceil(limit / 2))
    last = min(settings.max_batch_size or max(min(_GROWTH * first, limit), first), n_rows)
    return min(first, last), last


def _power_of_two_up_to(limit: float) -> int:
    return 1 << int(math.log2(max(limit, 1)))


@dataclass(frozen=True, slots=True)
class Observation:
    """What happened between two evaluations."""

    rows_seen: int
    value: float
    step_losses: Floats
    """(steps, heads)"""
    loss_weights: list[float]
    progress: float = 0.0
    """The share of the run's course that is over, if its rows or its time are limited."""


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
    It does not stop while the error still falls, however slowly. If plateaus are few, the batch
    grows anyway as the run's course goes by.
    """
    epochs_ended = seen.rows_seen // plan.rows_per_epoch - state.rows_seen // plan.rows_per_epoch
    is_falling = all(objective.improves(seen.value, x) for x in (state.best, state.previous))
    is_overfitting = _is_overfitting(state, seen.value, plan, objective)
    state = _observe(state, seen, plan, objective)
    can_grow = state.batch_size < plan.max_batch_size
    grows_on_plateaus = can_grow and plan.settings.growth == "plateau"

    if may_stop and seen.rows_seen >= plan.max_rows:
        return replace(state, stop=Stop.MAX_EPOCHS)
    if plan.settings.growth == "epoch" and can_grow and epochs_ended:
        return _grow(state, plan, state.batch_size << epochs_ended)
    if grows_on_plateaus and state.batch_size < plan.batch_due(seen.progress):
        return _grow(state, plan, plan.batch_due(seen.progress))
    if not _is_plateau(state, seen, plan):
        return state

    is_first_plateau = grows_on_plateaus and state.batch_size == plan.batch_size
    if may_stop and is_overfitting and not is_first_plateau and seen.rows_seen >= plan.warmup_rows:
        return replace(state, stop=Stop.CONVERGED)
    if grows_on_plateaus:
        return _grow(state, plan, 2 * state.batch_size)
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
    """Return whether the error is far above its best, and rising."""
    if not plan.is_trial or state.best is None or state.previous is None:
        return False
    is_far = objective.improves(
        state.best, value, max(_OVERFITTING, _OVERFITTING_GAINS * plan.min_gain)
    )
    return is_far and objective.improves(state.previous, value)


def _is_plateau(state: ScheduleState, seen: Observation, plan: SchedulePlan) -> bool:
    if plan.settings.detector == "patience":
        return state.stale_evaluations >= plan.patience_after(seen.rows_seen)

    # The whole window uses the same loss weights. A change in them would look like a trend.
    losses = np.concatenate(state.recent_losses) @ np.array(seen.loss_weights)
    return is_flat(losses, window=plan.settings.slope_window * len(seen.step_losses))


def _grow(state: ScheduleState, plan: SchedulePlan, batch_size: int) -> ScheduleState:
    return replace(_reset_patience(state), batch_size=min(batch_size, plan.max_batch_size))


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
