"""The study's Optuna database: a SQLite file that one process writes and any number read."""

import itertools
import sqlite3
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.storages import RDBStorage
from optuna.study._frozen import FrozenStudy
from optuna.trial import TrialState

from hparam.core import atomic, disk
from hparam.core.errors import HparamError, causes
from hparam.core.objective import Objective
from hparam.core.study_folder import StudyFolder

_COMPLETE = (TrialState.COMPLETE,)
_REOPENING = (
    "UPDATE trials SET state = 'RUNNING', datetime_complete = NULL WHERE trial_id = :id",
    "DELETE FROM trial_values WHERE trial_id = :id",
    "DELETE FROM trial_user_attributes WHERE trial_id = :id",
)
_REBUILD = "Move it away, and run the search again to rebuild it from the trials' folders."


def create_database(folder: StudyFolder, objective: Objective) -> None:
    with atomic.drafting(folder.database) as draft:
        # With a write-ahead log, a reader such as the dashboard never blocks the search.
        with closing(sqlite3.connect(draft)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")

        with _connected(draft) as storage:
            study = optuna.create_study(
                storage=storage,
                study_name=folder.path.resolve().name,
                direction="maximize" if objective.maximize else "minimize",
            )
            study.set_metric_names([objective.name])
        for suffix in ("-wal", "-shm"):  # An earlier database's log would be applied to this one.
            Path(f"{folder.database}{suffix}").unlink(missing_ok=True)


def reopen_trials(folder: StudyFolder, unless: Collection[int]) -> list[int]:
    """Set complete trials running again, which Optuna itself never does. Returns their numbers."""
    with open_storage(folder) as storage:
        complete = storage.get_all_trials(_only_study(storage, folder)._study_id, False, _COMPLETE)
        lost = [trial for trial in complete if trial.number not in unless]
        with storage.engine.begin() as connection:
            for trial, statement in itertools.product(lost, _REOPENING):
                connection.execute(sqlalchemy.text(statement), {"id": trial._trial_id})
    return [trial.number for trial in lost]


@contextmanager
def open_storage(folder: StudyFolder) -> Iterator[RDBStorage]:
    if not folder.database.is_file():  # Connecting would create an empty one.
        raise HparamError(
            f"{folder.database} is missing. Rebuild it with hparam search --study {folder.path}."
        )
    with _connected(folder.database) as storage:
        yield storage


@contextmanager
def open_study(folder: StudyFolder) -> Iterator[optuna.Study]:
    with open_storage(folder) as storage:
        yield optuna.load_study(study_name=_only_study(storage, folder).study_name, storage=storage)


def _only_study(storage: RDBStorage, folder: StudyFolder) -> FrozenStudy:
    for study in storage.get_all_studies():
        return study
    raise HparamError(f"{folder.database} holds no study. {_REBUILD}")


@contextmanager
def _connected(path: Path) -> Iterator[RDBStorage]:
    url = sqlalchemy.URL.create("sqlite", database=str(path.resolve())).render_as_string()
    with _faults_explained(path), disk.writing_to(path.parent), _optuna_hushed():
        storage = RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
        try:
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()


@contextmanager
def _faults_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.DatabaseError, StorageInternalError) as error:
        fault = next((each for each in causes(error) if isinstance(each, sqlite3.Error)), error)
        is_damaged = not isinstance(fault, sqlite3.OperationalError)
        cure = "Check that its disk has room, and that nothing else writes to it, then try again."
        raise HparamError(
            f"Cannot use {path}: {fault}. {_REBUILD if is_damaged else cure}"
        ) from None


@contextmanager
def _optuna_hushed() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
