"""The outer loop: evaluate, let the schedule and the hooks decide, train, and go round again."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hparam.core.history import Evaluation
from hparam.core.objective import Objective
from hparam.core.schedule import Observation, Plan, Schedule, Stop, advance
from hparam.data.split import Split
from hparam.models.network import Tensors
from hparam.training.interval import Interval
from hparam.training.learner import Learner

# A validation loss this many times the untrained model's is not coming back.
_DIVERGENCE = 1e4


@dataclass(frozen=True, slots=True)
class Progress:
    history: tuple[Evaluation, ...]
    best: Evaluation


Hook = Callable[[Progress, Schedule], Schedule]
"""Called after each evaluation. It may return the schedule stopped, or with another rate."""


def train(
    learner: Learner,
    blocks: Iterator[Tensors],
    validation: Split,
    *,
    learning_rate: float,
    plan: Plan,
    objective: Objective,
    hooks: Sequence[Hook] = (),
    deadline: float | None = None,
) -> tuple[Progress, Stop]:
    """Train until something says stop, and leave `learner.averaged` at its best evaluation."""
    started = time.perf_counter()
    model, statistics = learner.averaged.core, learner.averaged.statistics

    def evaluate(schedule: Schedule, interval: Interval) -> Evaluation:
        scores = learner.score(validation)
        rows_seen = schedule.rows_seen + interval.n_rows
        return Evaluation(
            rows_seen=rows_seen,
            epoch=rows_seen / plan.rows_per_epoch,
            seconds=time.perf_counter() - started,
            batch_size=schedule.batch_size,
            learning_rate=schedule.learning_rate,
            gradient_norm=interval.gradient_norm,
            training_losses=interval.losses,
            scores=scores,
            value=objective.value(scores),
        )

    def is_late() -> bool:
        return deadline is not None and time.time() >= deadline

    schedule = Schedule(batch_size=plan.batch_size, learning_rate=learning_rate)
    latest = untrained = evaluate(schedule, Interval(statistics, schedule.batch_size))
    progress, best_weights = Progress((untrained,), untrained), model.get_weights()

    while True:
        for hook in hooks:
            schedule = hook(progress, schedule)
        if schedule.stop:
            model.set_weights(best_weights)
            return progress, schedule.stop

        loss_weights = objective.loss_weights(latest.scores)
        interval = Interval(statistics, schedule.batch_size)
        for block in blocks:
            interval.add(
                learner.step(block, schedule.batch_size, schedule.learning_rate, loss_weights)
            )
            if interval.n_rows >= plan.rows_per_evaluation or interval.has_diverged or is_late():
                break

        latest = evaluate(schedule, interval)
        progress = replace(progress, history=(*progress.history, latest))
        if interval.has_diverged or _has_diverged(latest, untrained):
            schedule = replace(schedule, stop=Stop.DIVERGED)
            continue

        if objective.improves(latest.value, progress.best.value):
            progress, best_weights = replace(progress, best=latest), model.get_weights()
        if is_late():
            schedule = replace(schedule, stop=Stop.TIME)
            continue

        seen = Observation(latest.rows_seen, latest.value, interval.step_losses, loss_weights)
        schedule = advance(schedule, seen, plan, objective)


def _has_diverged(latest: Evaluation, untrained: Evaluation) -> bool:
    return not math.isfinite(latest.value) or not all(
        score.loss <= _DIVERGENCE * max(untrained.scores[name].loss, 1.0)
        for name, score in latest.scores.items()
    )
