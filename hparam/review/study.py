"""A study as it stands on disk: its trials, its best model and their scores."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hparam.base.errors import HparamError
from hparam.base.lock import LockOwner
from hparam.review import advice
from hparam.review.importance import importances
from hparam.study.folders import StudyFolder
from hparam.study.history import read_history
from hparam.study.records import StudyRecord
from hparam.study.trials import STATES, Trial, best_of, folder_of, ranked, read_trials

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """A snapshot. Load the study again to see trials that have ended since."""

    path: Path
    """Absolute, as are the paths of its trials' models."""
    trials: list[Trial]
    """In the order of their numbers."""

    def __init__(self, folder: StudyFolder) -> None:
        self.path, self._given = folder.path.absolute(), folder
        self._record = StudyRecord.load(folder.record)
        self.trials = read_trials(folder.absolute())

    def __repr__(self) -> str:
        return f"<Study {self.path}: {len(self.trials)} trials>"

    @property
    def best(self) -> Trial | None:
        """The complete trial with the best validation objective, if any is complete."""
        return best_of(self.trials, self._record.objective)

    def leaderboard(self) -> "pd.DataFrame":
        """Return one row per trial, best first, with a column per parameter and per metric."""
        import pandas as pd

        return pd.DataFrame(
            _flat(self._plain(trial)) for trial in ranked(self.trials, self._record.objective)
        )

    def history(self, trial: int) -> "pd.DataFrame":
        """Return one row per evaluation of a trial, starting with the untrained model."""
        import pandas as pd

        return pd.DataFrame(read_history(folder_of(trained_trial(self, trial)).history))

    def importances(self) -> "pd.DataFrame":
        """Return each parameter's share in setting the best trials apart. It takes 10 trials."""
        import pandas as pd

        shares = importances(self._record, self.trials)
        return pd.DataFrame(shares.items(), columns=["parameter", "importance"])

    def summary(self) -> dict[str, Any]:
        """Return what `hparam show --json` prints. `trials` is ordered by number."""
        states = Counter(trial.state for trial in self.trials)
        folder, best, objective = named_folder(self), self.best, self._record.objective
        tested, ensemble = best and folder_of(best).read_test_result(), folder.read_ensemble()
        doubts = advice.against_constant(folder, self._record, best) if best else []
        epochs = sum(trial.epochs or 0 for trial in self.trials)
        return {
            "study": str(folder.path),
            "objective": objective.name,
            "direction": "maximize" if objective.maximize else "minimize",
            "counts": {state: states[state] for state in STATES},
            "is_live": LockOwner.of(self.path) is not None,
            "best": best and self._plain(best),
            "test": tested and tested.model_dump(),
            "ensemble": ensemble and ensemble.model_dump(),
            "rows_trained": round(epochs * self._record.plan.rows_per_epoch),
            "constant": {split: each.model_dump() for split, each in self._record.constant.items()},
            "warnings": [*self._record.warnings, *doubts],
            "advice": [asdict(each) for each in advice.gather(folder, self._record, self.trials)],
            "ranking": [trial.number for trial in ranked(self.trials, objective)],
            "trials": [self._plain(trial) for trial in self.trials],
        }

    def _plain(self, trial: Trial) -> dict[str, Any]:
        model = trial.model and named_folder(self).path / trial.model.relative_to(self.path)
        return asdict(trial) | {"model": model and str(model)}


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


def trained_trial(study: Study, number: int | None) -> Trial:
    trial = trial_of(study, number)
    if trial.model is None:
        cause = (
            f"it is over {trial.reason}" if trial.n_parameters else f"its state is {trial.state}"
        )
        raise HparamError(
            f"Trial {number} of {study.path} has no model: {cause}. Choose a trial with a score."
        )
    return trial


def record_of(study: Study) -> StudyRecord:
    return study._record


def named_folder(study: Study) -> StudyFolder:
    """Return the folder as the user named it, for showing, while that name still leads there."""
    return study._given if study._given.absolute().path == study.path else StudyFolder(study.path)


def _flat(plain: dict[str, Any]) -> dict[str, Any]:
    params, metrics = plain.pop("params"), plain.pop("metrics")
    first = {key: plain.pop(key) for key in ("number", "state", "value")}
    figures = {f"{head}.{name}": x for head, named in metrics.items() for name, x in named.items()}
    return {**first, **params, **figures, **plain}
