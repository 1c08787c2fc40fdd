"""The outer loop: evaluate, let the schedule and the hooks decide, train, and go round again."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hparam.core.history import Evaluation
from hparam.core.metrics import Scores
from hparam.core.objective import Objective
from hparam.core.schedule import Observation, Plan, Schedule, Stop, advance
from hparam.data.split import Split
from hparam.models.network import Tensors
from hparam.training.interval import Interval
from hparam.training.learner import Learner

# A validation loss this many times the untrained model's is not coming back.
_DIVERGENCE = 1e4

# A run that is cut off at its full rate ends far from its best, so the rate falls towards a limit.
_COOLING_SHARE = 0.3


@dataclass(frozen=True, slots=True)
class Progress:
    history: tuple[Evaluation, ...]
    best: Evaluation


Hook = Callable[[Progress, Schedule], Schedule]
"""Called after each evaluation. It may return the schedule stopped, or with another rate."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """What ends a run between two evaluations."""

    max_rows: float = math.inf
    deadline: float = math.inf
    """A `time.time()`."""
    closing_evaluations: float = 0.0
    """How many evaluations' worth of time must be left at the end, before the deadline."""


def train(
    learner: Learner,
    blocks: Iterator[Tensors],
    validation: Split,
    *,
    learning_rate: float,
    plan: Plan,
    objective: Objective,
    hooks: Sequence[Hook] = (),
    limits: Limits | None = None,
    untrained_scores: Scores | None = None,
    watched: Mapping[str, Split] | None = None,
) -> tuple[Progress, Stop]:
    """Train until something says stop, and leave `learner.averaged` at its best evaluation."""
    run = _Run(
        learner, blocks, validation, watched or {}, plan, objective, limits or Limits(), time.time()
    )
    model = learner.averaged.core

    schedule = Schedule(batch_size=plan.batch_size, learning_rate=learning_rate)
    latest = untrained = run.evaluate(schedule, run.new_interval(schedule), untrained_scores)
    progress, best_weights = Progress((untrained,), untrained), model.get_weights()

    while True:
        for hook in hooks:
            schedule = hook(progress, schedule)
        if schedule.stop:
            model.set_weights(best_weights)
            return progress, schedule.stop

        loss_weights = objective.loss_weights(latest.scores)
        interval, rate = run.train_interval(schedule, loss_weights)
        latest = run.evaluate(replace(schedule, learning_rate=rate), interval)

        progress = replace(progress, history=(*progress.history, latest))
        if objective.improves(latest.value, progress.best.value):
            progress, best_weights = replace(progress, best=latest), model.get_weights()

        if interval.has_diverged or _has_diverged(latest, untrained):
            schedule = replace(schedule, stop=Stop.DIVERGED)
        elif limit := run.limit_reached(latest.rows_seen):
            schedule = replace(schedule, stop=limit)
        else:
            seen = Observation(latest.rows_seen, latest.value, interval.step_losses, loss_weights)
            schedule = advance(schedule, seen, plan, objective)


@dataclass(slots=True)
class _Run:
    learner: Learner
    blocks: Iterator[Tensors]
    validation: Split
    watched: Mapping[str, Split]
    plan: Plan
    objective: Objective
    limits: Limits
    started: float
    evaluation_seconds: float = 0.0

    def shares_left(self, rows_seen: int) -> dict[Stop, float]:
        """By limit, how much is unspent: from 1 at the start to 0 or less."""
        end = self.limits.deadline - self.limits.closing_evaluations * self.evaluation_seconds
        return {
            Stop.TIME: 1 - (time.time() - self.started) / max(end - self.started, 1e-9),
            Stop.COST: 1 - rows_seen / self.limits.max_rows,
        }

    def limit_reached(self, rows_seen: int) -> Stop | None:
        return next((stop for stop, x in self.shares_left(rows_seen).items() if x <= 0), None)

    def new_interval(self, schedule: Schedule) -> Interval:
        return Interval(self.learner.averaged.statistics, schedule.batch_size)

    def train_interval(
        self, schedule: Schedule, loss_weights: list[float]
    ) -> tuple[Interval, float]:
        """Train until an evaluation is due. The rate of the last step is returned too."""
        interval, rows_seen = self.new_interval(schedule), schedule.rows_seen
        due = self.plan.next_evaluation(rows_seen)
        while True:
            share_left = min(self.shares_left(rows_seen).values())
            rate = schedule.learning_rate * min(max(share_left / _COOLING_SHARE, 0.01), 1)
            block = next(self.blocks)
            for report in self.learner.train(block, schedule.batch_size, rate, loss_weights):
                interval.add(report)

            rows_seen = schedule.rows_seen + interval.n_rows
            if rows_seen >= due or interval.has_diverged or self.limit_reached(rows_seen):
                self.learner.settle()
                return interval, rate

    def evaluate(
        self, schedule: Schedule, interval: Interval, scores: Scores | None = None
    ) -> Evaluation:
        started, score = time.perf_counter(), self.learner.score
        scores = scores or score(self.validation)
        watched = {name: self.objective.value(score(x)) for name, x in self.watched.items()}
        self.evaluation_seconds = time.perf_counter() - started

        rows_seen = schedule.rows_seen + interval.n_rows
        return Evaluation(
            rows_seen=rows_seen,
            epoch=rows_seen / self.plan.rows_per_epoch,
            seconds=time.time() - self.started,
            batch_size=schedule.batch_size,
            learning_rate=schedule.learning_rate,
            gradient_norm=interval.gradient_norm,
            training_losses=interval.losses,
            scores=scores,
            value=self.objective.value(scores),
            watched=watched,
        )


def _has_diverged(latest: Evaluation, untrained: Evaluation) -> bool:
    return not math.isfinite(latest.value) or not all(
        score.loss <= _DIVERGENCE * max(untrained.scores[name].loss, 1.0)
        for name, score in latest.scores.items()
    )
