"""Trials as people see them, read from their folders."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from hparam.base.errors import HparamError
from hparam.base.messages import skipping_damage
from hparam.policy.schedule import Stop
from hparam.scoring.objective import Objective
from hparam.study.folders import StudyFolder, TrialFolder, by_number
from hparam.study.history import Row, read_history
from hparam.study.records import Entry, FailureRecord, Metrics, TrialRecord

State = Literal["complete", "pruned", "failed", "running"]
STATES: tuple[State, ...] = get_args(State)


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One trial of a study. What it lacks while running, failed or over a limit is None."""

    number: int
    state: State
    value: float | None = None
    """The objective at its best evaluation on the validation split."""
    params: dict[str, Any]
    metrics: Metrics = field(default_factory=dict)
    """At that evaluation: by head, then by metric."""
    model: Path | None = None
    """That checkpoint, as a SavedModel."""
    reason: str | None = None
    """Why it ended."""
    epochs: float | None = None
    seconds: float | None = None
    n_parameters: int | None = None
    latency_ms: float | None = None
    """Of one request to its SavedModel, on one thread."""


def read_trials(folder: StudyFolder) -> list[Trial]:
    """Return them by number. A search may be running meanwhile."""
    trials = {}
    for number in by_number(folder.attempts):
        with suppress(HparamError):  # It has just ended, and is among those below.
            trials[number] = as_trial(Entry.load(folder.entry(number)), folder)
    for number, path in by_number(folder.trials).items():
        with skipping_damage(f"Trial {number} is left out, until the search trains it again."):
            trials[number] = as_trial(read_ending(TrialFolder(path)), folder)
    return [trials[number] for number in sorted(trials)]


def read_ending(saved: TrialFolder) -> TrialRecord | FailureRecord:
    if saved.failure.is_file():
        return FailureRecord.load(saved.failure)
    return TrialRecord.load(saved.record)


def as_trial(record: Entry, folder: StudyFolder) -> Trial:
    number, params = record.number, record.params.point
    if isinstance(record, FailureRecord):
        return Trial(number=number, state="failed", params=params, reason=record.reason)
    if not isinstance(record, TrialRecord):
        return Trial(number=number, state="running", params=params)

    # TPE learns from pruned trials but ignores failed ones, and no pruned trial is ever best.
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
    scores, model = record.validation, folder.trial(number, record.params).model
    return replace(trial, value=scores.value, metrics=scores.metrics, model=model)


def folder_of(trial: Trial) -> TrialFolder:
    """The trial must have a model."""
    assert trial.model
    return TrialFolder(trial.model.parent)


def history_of(saved: TrialFolder) -> list[Row]:
    """Return a trained trial's evaluations, or none if their file is damaged."""
    with skipping_damage("That trial's history is left out."):
        return read_history(saved.history)
    return []


def ranked(trials: Iterable[Trial], objective: Objective) -> list[Trial]:
    """Complete trials come first, then pruned ones, each from best to worst, then the rest."""
    sign = -1 if objective.maximize else 1

    def place(trial: Trial) -> tuple[int, float, int]:
        loss = math.inf if trial.value is None else sign * trial.value
        return STATES.index(trial.state), loss, trial.number

    return sorted(trials, key=place)


def best_of(trials: Iterable[Trial], objective: Objective) -> Trial | None:
    """Only a complete trial can be best. The earliest wins a tie."""
    return next((trial for trial in ranked(trials, objective) if trial.state == "complete"), None)
