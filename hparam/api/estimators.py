"""scikit-learn estimators, each of whose fits is a whole search. They keep nothing on disk."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from hparam.api import public
from hparam.base.errors import HparamError

_TARGET, _WEIGHT = "hparam target", "hparam weight"


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        *,
        trials: int | None = None,
        time: float | str | None = None,
        objective: public.Function | None = None,
        ensemble: bool = True,
        workers: int | None = None,
        random_state: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.trials = trials
        self.time = time
        self.objective = objective
        self.ensemble = ensemble
        self.workers = workers
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.non_deterministic = self.workers != 1 or self.time is not None
        return tags

    def _targets(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        checked = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        return np.asarray(column_or_1d(checked, warn=True))

    def _rows(self, x: Any, *, reset: bool) -> pd.DataFrame | dict[str, NDArray[Any]]:
        """Keep a DataFrame as a table, with its categories and dates. All else is one array."""
        if isinstance(x, pd.DataFrame) and (reset or self._is_table):
            validate_data(self, x, reset=reset, skip_check_array=True)
            return x.reset_index(drop=True)

        is_for_table = not reset and self._is_table
        dtype = None if is_for_table else np.float32
        options = {"dtype": dtype, "ensure_all_finite": "allow-nan", "allow_nd": True}
        values = validate_data(self, x, reset=reset, **options)
        return pd.DataFrame(values, columns=self._columns) if is_for_table else {"x": values}

    @property
    def _is_table(self) -> bool:
        return self._columns is not None

    def _search(self, x: Any, y: NDArray[Any], sample_weight: Any, kind: str) -> None:
        rows = self._rows(x, reset=True)
        added = {_TARGET: y}
        settings = {f"prepare.kinds.{_TARGET}": kind, "prepare.test_fraction": 0}
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if not weights.any():
                raise ValueError("Every sample_weight is zero. Give some rows a weight above 0.")
            added[_WEIGHT] = column_or_1d(weights)
            settings["prepare.row_weights"] = _WEIGHT
        check_consistent_length(
            rows if isinstance(rows, pd.DataFrame) else rows["x"], *added.values()
        )

        with tempfile.TemporaryDirectory(prefix="hparam-") as scratch:
            try:
                study = public.search(
                    rows.assign(**added) if isinstance(rows, pd.DataFrame) else rows | added,
                    target=_TARGET,
                    study=Path(scratch, "study"),
                    trials=self.trials,
                    time=self.time,
                    objective=self.objective,
                    workers=self.workers,
                    seed=self.random_state,
                    settings=settings | dict(self.settings or {}),
                    quiet=True,
                )
            except HparamError as error:
                raise ValueError(f"With n_samples = {len(y)}: {error}") from error
            version = public.export(study, out=Path(scratch, "export"), ensemble=self.ensemble)
            files = (path for path in version.rglob("*") if path.is_file())
            self.files_ = {str(path.relative_to(version)): path.read_bytes() for path in files}
            self.leaderboard_ = study.leaderboard().drop(columns="model")

        self._columns = list(rows.columns) if isinstance(rows, pd.DataFrame) else None
        _LOADED.pop(self, None)

    def _predictions(self, x: Any) -> pd.DataFrame:
        check_is_fitted(self, "files_")
        rows = self._rows(x, reset=False)
        return _model_of(self).predict(rows)


class HparamClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Searches for a neural net that predicts classes. The arguments are those of `hparam.search`.

    With `ensemble`, it predicts with the search's ensemble, and otherwise with its best trial.
    After `fit`, `leaderboard_` lists the trials, and `files_` holds the export's files.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        targets = self._targets(y)
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class. Give examples of at least two.")
        self._search(X, labels, sample_weight, "classes")
        return self

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        """Return the most likely class. Between two, a threshold that the search chose decides."""
        labels = self._predictions(X)[_TARGET].to_numpy(np.intp)
        return np.asarray(self.classes_[labels])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:  # noqa: N803
        predictions = self._predictions(X)
        names = [f"{_TARGET}:{label}" for label in range(len(self.classes_))]
        shares = predictions[names].to_numpy(np.float64)
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))


class HparamRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Searches for a neural net that predicts a number. See `HparamClassifier` for the rest."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        self._search(X, self._targets(y).astype(np.float64), sample_weight, "regression")
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:  # noqa: N803
        return self._predictions(X)[_TARGET].to_numpy(np.float64)


# scikit-learn expects predicting to leave an estimator as it is, so its loaded model is kept here.
_LOADED: WeakKeyDictionary[_Estimator, public.Model] = WeakKeyDictionary()


def _model_of(estimator: _Estimator) -> public.Model:
    if estimator not in _LOADED:
        with tempfile.TemporaryDirectory(prefix="hparam-") as scratch:
            for name, content in estimator.files_.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
            _LOADED[estimator] = public.load_model(scratch)
    return _LOADED[estimator]
