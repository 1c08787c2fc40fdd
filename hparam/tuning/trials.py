"""Trials as people see them, read from Optuna's."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from optuna.trial import FrozenTrial, TrialState

from hparam.core.objective import Objective
from hparam.core.study_folder import Metrics, StudyFolder, TrialFolder

State = Literal["complete", "pruned", "failed", "running"]
STATES: dict[TrialState, State] = {
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
    TrialState.RUNNING: "running",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One trial of a study. What a running or failed trial lacks is None."""

    number: int
    state: State
    value: float | None
    """The objective at its best evaluation on the validation split."""
    params: dict[str, Any]
    metrics: Metrics
    """At that evaluation: by head, then by metric."""
    model: Path | None
    """That checkpoint, as a SavedModel."""
    reason: str | None
    """Why it ended."""
    epochs: float | None
    seconds: float | None
    n_parameters: int | None
    latency_ms: float | None
    """Of one request to its SavedModel, on one thread."""


def read_trials(frozen_trials: Iterable[FrozenTrial], folder: StudyFolder) -> list[Trial]:
    return [read_trial(frozen, folder) for frozen in frozen_trials if frozen.state in STATES]


def read_trial(frozen: FrozenTrial, folder: StudyFolder) -> Trial:
    notes = frozen.user_attrs
    return Trial(
        number=frozen.number,
        state=STATES[frozen.state],
        value=frozen.value,
        # Optuna reaches the steps of a range by float addition, which gives 0.15000000000000002.
        params={
            name: float(f"{value:.15g}") if isinstance(value, float) else value
            for name, value in frozen.params.items()
        },
        metrics=notes.get("metrics", {}),
        model=_model(notes["model"], folder) if "model" in notes else None,
        reason=notes.get("reason"),
        epochs=notes.get("epochs"),
        seconds=notes.get("seconds"),
        n_parameters=notes.get("n_parameters"),
        latency_ms=notes.get("latency_ms"),
    )


def _model(noted: str, folder: StudyFolder) -> Path:
    """Whatever a database says, a model lies in its own study's folder."""
    return TrialFolder(folder.trials / Path(noted).parent.name).model


def ranked(trials: Iterable[Trial], objective: Objective) -> list[Trial]:
    """Complete trials come first, then pruned ones, each from best to worst, then the rest."""
    sign = -1 if objective.maximize else 1
    order = list(STATES.values())
    return sorted(trials, key=lambda t: (order.index(t.state), sign * (t.value or 0), t.number))


def best_of(trials: Iterable[Trial], objective: Objective) -> Trial | None:
    """Only a complete trial can be best. The earliest wins a tie."""
    usable = (trial for trial in trials if trial.state == "complete" and trial.model)
    return next(iter(ranked(usable, objective)), None)
