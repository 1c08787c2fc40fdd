"""The public `Study`, which is a view of a `StoredStudy`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hparam.review.effects import importances
from hparam.review.summary import as_shown, summarise
from hparam.study.history import read_history
from hparam.study.stored import StoredStudy, Trial

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """A snapshot of a study. Load it again to see the trials that have ended since."""

    path: Path
    """The study's folder. It is absolute, as are the paths of its trials' models."""
    trials: list[Trial]
    """Every trial, in the order of their numbers."""

    def __init__(self, stored: StoredStudy) -> None:
        self._stored = stored
        self.path = stored.path
        self.trials = stored.trials

    def __repr__(self) -> str:
        return f"<Study {self.path}: {len(self.trials)} trials>"

    def _repr_html_(self) -> str:
        from hparam.review.report.page import notebook_html

        return notebook_html(self._stored)

    @property
    def best(self) -> Trial | None:
        """The complete trial with the best validation objective, or else the best paused one."""
        return self._stored.best

    def leaderboard(self) -> "pd.DataFrame":
        """Return one row per trial, best first, with a column per parameter and per metric.

        A parameter that a trial does not have is missing in its row.
        """
        import pandas as pd

        trials = [as_shown(self._stored, trial) for trial in self._stored.ranked]
        no_params = {name: None for trial in trials for name in trial.params}
        return pd.DataFrame(_row(trial, no_params | trial.params) for trial in trials)

    def history(self, trial: int) -> "pd.DataFrame":
        """Return one row per evaluation of a trial, starting with the untrained model."""
        import pandas as pd

        files = self._stored.files(self._stored.trained_trial(trial))
        return pd.DataFrame(read_history(files.history))

    def importances(self) -> "pd.DataFrame":
        """Return how much each parameter matters, as shares of 1. This needs 10 scored trials."""
        import pandas as pd

        shares = importances(self._stored)
        return pd.DataFrame(shares.items(), columns=["parameter", "importance"])

    def summary(self) -> dict[str, Any]:
        """Return what `hparam show --json` prints. `trials` is ordered by number."""
        return summarise(self._stored).model_dump(mode="json")


def stored_study(study: Study | Path | None) -> StoredStudy:
    """Return the `StoredStudy` of a `Study` or of a path. With None, open the only study."""
    return study._stored if isinstance(study, Study) else StoredStudy.find(study)


def _row(trial: Trial, params: dict[str, Any]) -> dict[str, Any]:
    """Return a trial as one row of the leaderboard."""
    row = {"number": trial.number, "state": trial.state, "value": trial.value} | params
    for head, metrics in trial.metrics.items():
        row |= {f"{head}.{name}": value for name, value in metrics.items()}
    rest = {name: x for name, x in asdict(trial).items() if name not in ("params", "metrics")}
    return row | rest | {"model": str(trial.model) if trial.model else None}
