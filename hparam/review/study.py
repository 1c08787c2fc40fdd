"""A study as it stands on disk: its trials, its best model and their scores."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hparam.core.errors import HparamError
from hparam.core.study_folder import EnsembleRecord, Result, StudyFolder, StudyRecord, TrialFolder
from hparam.tuning.ensemble import choose_ensemble, members_of
from hparam.tuning.storage import open_study
from hparam.tuning.trials import STATES, Trial, best_of, ranked, read_trials

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """A snapshot. Load the study again to see trials that have ended since."""

    path: Path
    trials: list[Trial]
    """In the order of their numbers."""

    def __init__(self, folder: StudyFolder) -> None:
        self.path = folder.path
        self._record = StudyRecord.load(folder.record)
        with open_study(folder) as study:
            self.trials = read_trials(study.get_trials(deepcopy=False), folder)

    def __repr__(self) -> str:
        return f"<Study {self.path}: {len(self.trials)} trials>"

    @property
    def best(self) -> Trial | None:
        """The complete trial with the best validation objective, if any is complete."""
        return best_of(self.trials, self._record.objective)

    def leaderboard(self) -> "pd.DataFrame":
        """Return one row per trial, best first, with a column per parameter and per metric."""
        import pandas as pd

        return pd.DataFrame(_flat(trial) for trial in ranked(self.trials, self._record.objective))

    def history(self, trial: int) -> "pd.DataFrame":
        """Return one row per evaluation of a trial, starting with the untrained model."""
        import pandas as pd

        return pd.read_csv(TrialFolder(model_of(self, trial).parent).history)

    def summary(self) -> dict[str, Any]:
        """Return what `hparam show --json` prints. `trials` is ordered by number."""
        states = Counter(trial.state for trial in self.trials)
        best, objective = self.best, self._record.objective
        epochs = sum(trial.epochs or 0 for trial in self.trials)
        return {
            "study": str(self.path),
            "objective": objective.name,
            "direction": "maximize" if objective.maximize else "minimize",
            "counts": {state: states[state] for state in STATES.values()},
            "best": best and _plain(best),
            "test": best and _test_result(best),
            "ensemble": _saved_ensemble(StudyFolder(self.path)),
            "rows_trained": round(epochs * self._record.plan.rows_per_epoch),
            "constant": {split: each.model_dump() for split, each in self._record.constant.items()},
            "ranking": [trial.number for trial in ranked(self.trials, objective)],
            "trials": [_plain(trial) for trial in self.trials],
        }


def trial_of(study: Study, number: int | None) -> Trial:
    """Return the numbered trial, or the best one."""
    if number is None:
        if study.best is None:
            raise HparamError(f"{study.path} has no complete trial yet. Run its search further.")
        return study.best

    for trial in study.trials:
        if trial.number == number:
            return trial
    raise HparamError(f"{study.path} has no trial {number}. See its trials with hparam show.")


def model_of(study: Study, number: int | None) -> Path:
    trial = trial_of(study, number)
    if trial.model is None:
        raise HparamError(
            f"Trial {number} of {study.path} has no model: its state is {trial.state}. "
            "Choose a complete or a pruned trial."
        )
    return trial.model


def ensemble_of(study: Study) -> dict[Path, float]:
    """Choose among the trials that have ended by now, and return each member's weight."""
    ensemble = choose_ensemble(StudyFolder(study.path), study._record, study.trials)
    return members_of(ensemble, study.trials)


def _saved_ensemble(folder: StudyFolder) -> dict[str, Any] | None:
    return EnsembleRecord.load(folder.ensemble).model_dump() if folder.ensemble.exists() else None


def _plain(trial: Trial) -> dict[str, Any]:
    return asdict(trial) | {"model": trial.model and str(trial.model)}


def _flat(trial: Trial) -> dict[str, Any]:
    plain = _plain(trial)
    params, metrics = plain.pop("params"), plain.pop("metrics")
    first = {key: plain.pop(key) for key in ("number", "state", "value")}
    figures = {f"{head}.{name}": x for head, named in metrics.items() for name, x in named.items()}
    return {**first, **params, **figures, **plain}


def _test_result(trial: Trial) -> dict[str, Any] | None:
    saved = trial.model and TrialFolder(trial.model.parent).test_result
    return Result.load(saved).model_dump() if saved and saved.exists() else None
