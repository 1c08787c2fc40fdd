"""scikit-learn estimators, each of whose fits is a whole search. They keep nothing on disk."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary

import joblib  # type: ignore[import-untyped]
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from hparam.api import public
from hparam.base import messages
from hparam.base.errors import HparamError
from hparam.base.scratch import scratch_folder
from hparam.pools.resources import Resources
from hparam.review.study import stored_study
from hparam.review.verdicts import short_time_warning

Inputs = pd.DataFrame | dict[str, NDArray[Any]]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        *,
        trials: int | None = None,
        time: float | str | None = None,
        objective: public.Function | None = None,
        ensemble: bool = True,
        n_jobs: int | None = None,
        workers: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.trials = trials
        self.time = time
        self.objective = objective
        self.ensemble = ensemble
        self.n_jobs = n_jobs
        self.workers = workers
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        is_serial = (self.workers or self.n_jobs or 1) == 1
        tags.non_deterministic = not is_serial or self.time is not None
        return tags

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Forget the last fit. If this one fails, forget what it has set too."""
        self._forget()
        try:
            yield
        except BaseException:
            self._forget()
            raise

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        _LOADED.pop(self, None)

    def _targets(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        checked = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        return np.asarray(column_or_1d(checked, warn=True))

    def _rows(self, x: Any, *, reset: bool) -> Inputs:
        """Keep a DataFrame as a table, with its categories and dates. All else is one array."""
        if isinstance(x, pd.DataFrame) and (reset or self._is_table):
            validate_data(self, x, reset=reset, skip_check_array=True)
            return x.reset_index(drop=True)

        is_for_table = not reset and self._is_table
        dtype = None if is_for_table else [np.float64, np.float32]
        options = {"dtype": dtype, "ensure_all_finite": "allow-nan", "allow_nd": True}
        values = validate_data(self, x, reset=reset, **options)
        return pd.DataFrame(values, columns=self._columns) if is_for_table else {"x": values}

    @property
    def _is_table(self) -> bool:
        return self._columns is not None

    def _search(self, x: Any, y: NDArray[Any], kind: str, sample_weight: Any, groups: Any) -> None:
        rows = self._rows(x, reset=True)
        target = _unused_name("y", rows)
        added = {target: y}
        kinds = _kinds_of_inputs(rows) | {target: kind}
        settings: dict[str, Any] = {f"prepare.kinds.{name}": x for name, x in kinds.items()}
        settings |= {"prepare.test_fraction": 0, "workers": self._n_workers()}
        if sample_weight is not None:
            settings["prepare.row_weights"] = name = _unused_name("sample_weight", rows)
            added[name] = _weights(sample_weight, len(y))
        if groups is not None:
            settings["prepare.group"] = name = _unused_name("groups", rows)
            added[name] = _group_numbers(groups)
        check_consistent_length(
            rows if isinstance(rows, pd.DataFrame) else rows["x"], *added.values()
        )

        with scratch_folder() as scratch, _as_value_error(f"With n_samples = {len(y)}: "):
            study = public.search(
                rows.assign(**added) if isinstance(rows, pd.DataFrame) else rows | added,
                target=target,
                study=scratch / "study",
                trials=self.trials,
                time=self.time,
                objective=self.objective,
                workers=self.workers,
                seed=self._seed(),
                settings=settings | dict(self.settings or {}),
                quiet=True,
            )
            if warning := short_time_warning(stored_study(study)):
                warnings.warn(warning, ConvergenceWarning, stacklevel=3)
            trial: Literal["best"] | None = None if self.ensemble else "best"
            with messages.to_stderr(quiet=True):
                out = scratch / "export"
                version = public.export(study, out=out, trial=trial, ensemble=self.ensemble)
            assert version
            files = (path for path in version.rglob("*") if path.is_file())
            self.files_ = {str(path.relative_to(version)): path.read_bytes() for path in files}
            self.leaderboard_ = study.leaderboard().drop(columns="model")

        self._columns = list(rows.columns) if isinstance(rows, pd.DataFrame) else None

    def _n_workers(self) -> int:
        """Return the workers for `n_jobs`. A count that joblib chose is limited by the memory."""
        n_jobs = int(joblib.effective_n_jobs(self.n_jobs))
        return n_jobs if n_jobs == self.n_jobs else min(n_jobs, Resources.detect().n_workers)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _predictions(self, x: Any) -> pd.DataFrame:
        """Return the prediction in the first column, and any probabilities by their names."""
        check_is_fitted(self, "files_")
        rows = self._rows(x, reset=False)
        with _as_value_error():
            return _model_of(self).predict(rows)


class HparamClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Searches for a neural net that predicts classes. The arguments are those of `hparam.search`.

    `n_jobs` trials run at a time, unless `workers` is given. With `ensemble`, it predicts with the
    search's ensemble, and otherwise with its best trial. Rows with the same value in `groups` are
    held out together. After `fit`, `leaderboard_` lists the trials, and `files_` holds the export.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:  # noqa: N803
        with self._fitting():
            targets = self._targets(y)
            check_classification_targets(targets)
            self.classes_, labels = np.unique(targets, return_inverse=True)
            if len(self.classes_) < 2:
                raise ValueError("y has only one class. Give examples of at least two.")
            self._search(X, labels, "classes", sample_weight, groups)
        return self

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        """Return the most likely class. Between two, a threshold that the search chose decides."""
        labels = self._predictions(X).iloc[:, 0].to_numpy(np.intp)
        return np.asarray(self.classes_[labels])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:  # noqa: N803
        predictions = self._predictions(X)
        names = [f"{predictions.columns[0]}:{label}" for label in range(len(self.classes_))]
        shares = predictions[names].to_numpy(np.float64)
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))


class HparamRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Searches for a neural net that predicts a number. See `HparamClassifier` for the rest."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:  # noqa: N803
        with self._fitting():
            targets = self._targets(y).astype(np.float64)
            self._search(X, targets, "regression", sample_weight, groups)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:  # noqa: N803
        return self._predictions(X).iloc[:, 0].to_numpy(np.float64)


def _unused_name(name: str, taken: Collection[Any]) -> str:
    return _unused_name(f"{name}_", taken) if name in taken else name


def _kinds_of_inputs(rows: Inputs) -> dict[str, str]:
    """Declare a table's numbers. The user chose them, so none is left out as a counter or an id."""
    if not isinstance(rows, pd.DataFrame):
        return {}
    numbers = rows.select_dtypes("number", exclude="timedelta")
    return {str(name): "number" for name, values in numbers.items() if values.nunique() > 1}


def _weights(sample_weight: Any, n_rows: int) -> NDArray[Any]:
    given = np.full(n_rows, sample_weight) if isinstance(sample_weight, Real) else sample_weight
    weights = check_array(given, ensure_2d=False, input_name="sample_weight")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give some rows a weight above 0.")
    return np.asarray(column_or_1d(weights))


def _group_numbers(groups: Any) -> NDArray[np.intp]:
    labels = column_or_1d(check_array(groups, ensure_2d=False, dtype=None, input_name="groups"))
    return np.unique(labels, return_inverse=True)[1]


@contextmanager
def _as_value_error(context: str = "") -> Iterator[None]:
    """Raise the error by which scikit-learn knows bad input."""
    try:
        yield
    except HparamError as error:
        raise ValueError(f"{context}{error}") from error


# scikit-learn expects predicting to leave an estimator as it is, so its loaded model is kept here.
_LOADED: WeakKeyDictionary[_Estimator, public.Model] = WeakKeyDictionary()


def _model_of(estimator: _Estimator) -> public.Model:
    if estimator not in _LOADED:
        with scratch_folder() as scratch:
            for name, content in estimator.files_.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
            _LOADED[estimator] = public.load_model(scratch)
    return _LOADED[estimator]
