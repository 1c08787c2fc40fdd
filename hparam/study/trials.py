"""The public `Trial`: how it is read from a trial's folder, and how trials are ranked."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from hparam.base.messages import skipping_damage
from hparam.policy.schedule import Stop
from hparam.scoring.objective import Objective
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.history import Row, read_history
from hparam.study.records import Entry, FailureRecord, Metrics, TrialRecord

State = Literal["complete", "pruned", "failed", "running"]
STATES: tuple[State, ...] = get_args(State)


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One trial of a study. Results are None if it is running, failed or over a serving limit."""

    number: int
    state: State
    value: float | None = None
    """The objective at its best evaluation on the validation split."""
    params: dict[str, Any]
    metrics: Metrics = field(default_factory=dict)
    """The metrics at that evaluation: by head, then by metric."""
    model: Path | None = None
    """The model at that evaluation, as a SavedModel."""
    reason: str | None = None
    """Why it ended."""
    epochs: float | None = None
    seconds: float | None = None
    n_parameters: int | None = None
    latency_ms: float | None = None
    """The time of one request to its SavedModel, on one thread."""


def as_trial(record: Entry, folder: StudyFolder) -> Trial:
    """Return the `Trial` for the record of a running, failed or finished trial."""
    number, params = record.number, record.params.point
    if isinstance(record, FailureRecord):
        return Trial(number=number, state="failed", params=params, reason=record.reason)
    if not isinstance(record, TrialRecord):
        return Trial(number=number, state="running", params=params)

    # A disqualified trial counts as pruned: TPE then learns from it, and it is never the best.
    is_pruned = record.stop == Stop.PRUNED or record.stop.disqualifies
    trial = Trial(
        number=number,
        state="pruned" if is_pruned else "complete",
        params=params,
        reason=record.stop.value,
        epochs=record.epochs,
        seconds=record.seconds,
        n_parameters=record.n_parameters,
        latency_ms=record.latency_ms,
    )
    if record.stop.is_over_limit:
        return trial
    model = folder.trial(number, record.params).model
    scores = record.validation
    return replace(trial, value=scores.value, metrics=scores.metrics, model=model)


def read_ending(folder: TrialFolder) -> TrialRecord | FailureRecord:
    """Return the record of how a trial ended."""
    if folder.failure.is_file():
        return FailureRecord.load(folder.failure)
    return TrialRecord.load(folder.record)


def history_of(folder: TrialFolder) -> list[Row]:
    """Return a trained trial's evaluations. If their file is damaged, warn and return none."""
    with skipping_damage("That trial's history is left out."):
        return read_history(folder.history)
    return []


def ranked(trials: Iterable[Trial], objective: Objective) -> list[Trial]:
    """Sort trials: complete ones, then pruned ones, each from best to worst, then the rest."""
    sign = -1 if objective.maximize else 1

    def rank(trial: Trial) -> tuple[int, float, int]:
        loss = math.inf if trial.value is None else sign * trial.value
        return STATES.index(trial.state), loss, trial.number

    return sorted(trials, key=rank)


def best_of(trials: Iterable[Trial], objective: Objective) -> Trial | None:
    """Return the best complete trial, if there is one. The earliest wins a tie."""
    return next((trial for trial in ranked(trials, objective) if trial.state == "complete"), None)
