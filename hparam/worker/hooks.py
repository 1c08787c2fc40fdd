"""The hooks that run after each evaluation: the user's functions, and TensorBoard."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path

import tensorflow as tf

from hparam.base import atomic
from hparam.base.errors import HparamError
from hparam.policy.replay import Replay
from hparam.policy.schedule import SchedulePlan, ScheduleState, Stop
from hparam.settings.functions import Function, Functions
from hparam.settings.settings import Settings
from hparam.space.parameters import Params
from hparam.study.history import Row, flatten
from hparam.training.loop import Hook, Progress


def hooks_for(
    settings: Settings,
    functions: Functions,
    params: Params,
    tensorboard: Path | None,
    earlier: Sequence[Row] = (),
) -> list[Hook]:
    """Return the hooks that the settings ask for. `earlier` is a resumed run's history."""
    hooks = [_user_hook(functions.load(name), params, earlier) for name in settings.code.hooks]
    if settings.tensorboard and tensorboard:
        hooks.append(_tensorboard_hook(tensorboard, earlier))
    return hooks


def replaying(replay: Replay, plan: SchedulePlan, n_replicas: int) -> Hook:
    """Return a hook that sets the batch size and the rate that a trial had at the same epoch."""

    def follow(progress: Progress, schedule: ScheduleState) -> ScheduleState:
        latest = progress.history[-1]
        end = plan.next_evaluation(latest.rows_seen) / plan.rows_per_epoch
        batch_size, rate = replay.between(latest.epoch, end)
        even = n_replicas * math.ceil(batch_size / n_replicas)
        stop = None if schedule.stop == Stop.HOOK else schedule.stop
        return replace(schedule, batch_size=even, learning_rate=rate, stop=stop)

    return follow


def _tensorboard_hook(folder: Path, earlier: Sequence[Row]) -> Hook:
    """Return a hook that writes the history for TensorBoard, with rows seen as the step.

    The folder is emptied first, so a resumed run writes its whole history again.
    """
    atomic.remove(folder)
    folder.mkdir(parents=True, exist_ok=True)
    writer = tf.summary.create_file_writer(str(folder))
    history: list[Row] = []

    def write(progress: Progress, schedule: ScheduleState) -> ScheduleState:
        for row in _extend(history, earlier, progress):
            summary = tf.compat.v1.Summary()  # tf.summary.scalar would need TensorBoard itself.
            for name, value in row.items():
                if name != "rows_seen" and not math.isnan(value):
                    summary.value.add(tag="/".join(name.rsplit(".", 1)), simple_value=value)
            with writer.as_default(step=int(row["rows_seen"])):
                tf.summary.experimental.write_raw_pb(summary.SerializeToString())
        writer.flush()
        return schedule

    return write


def _user_hook(function: Function, params: Params, earlier: Sequence[Row]) -> Hook:
    """Return a hook that calls the user's function with plain values, and applies its changes."""
    history: list[Row] = []

    def call(progress: Progress, schedule: ScheduleState) -> ScheduleState:
        _extend(history, earlier, progress)
        changes = function(params.point, list(history))
        if changes is None:
            return schedule
        if not isinstance(changes, dict) or changes.keys() - {"stop", "learning_rate"}:
            raise HparamError(
                f"A function of code.hooks returned {changes!r}. "
                'Have it return None, or a dict with "stop" or "learning_rate".'
            )

        rate = changes.get("learning_rate", schedule.learning_rate)
        if not (isinstance(rate, Real) and 0 <= float(rate) < math.inf):
            raise HparamError(f"A function of code.hooks set the rate to {rate!r}. Give 0 or more.")
        stop = schedule.stop
        if changes.get("stop") and stop in (None, Stop.PAUSED):
            stop = Stop.HOOK
        return replace(schedule, learning_rate=float(rate), stop=stop)

    return call


def _extend(history: list[Row], earlier: Sequence[Row], progress: Progress) -> list[Row]:
    """Add the new evaluations, and return them. A long run's `progress` has only recent ones."""
    n_known = len(history)
    if not history:
        history += [dict(row) for row in earlier]
    last = history[-1]["rows_seen"] if history else -1
    history += [flatten(each) for each in progress.history if each.rows_seen > last]
    return history[n_known:]
