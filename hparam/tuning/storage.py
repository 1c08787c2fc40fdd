"""The study's Optuna database: a SQLite file that one process writes and any number read."""

import itertools
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from optuna.study._frozen import FrozenStudy
from optuna.trial import TrialState

from hparam.core import atomic, disk
from hparam.core.errors import HparamError, causes
from hparam.core.study_folder import StudyFolder, StudyRecord
from hparam.tuning import annotations
from hparam.tuning.hushing import hushed

_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
_REOPENING = (
    "UPDATE trials SET state = 'RUNNING', datetime_complete = NULL WHERE trial_id = :id",
    "DELETE FROM trial_values WHERE trial_id = :id",
    "DELETE FROM trial_user_attributes WHERE trial_id = :id",
)
_REBUILD = "Move it away, and run the search again to rebuild it from the trials' folders."


def create_database(folder: StudyFolder, record: StudyRecord) -> None:
    with atomic.drafting(folder.database) as draft:
        # With a write-ahead log, a reader such as the dashboard never blocks the search.
        with closing(sqlite3.connect(draft)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")

        with _connected(draft) as storage:
            study = optuna.create_study(
                storage=storage,
                study_name=folder.path.resolve().name,
                direction="maximize" if record.objective.maximize else "minimize",
            )
            annotations.describe_study(study, record)
        for suffix in ("-wal", "-shm"):  # An earlier database's log would be applied to this one.
            Path(f"{folder.database}{suffix}").unlink(missing_ok=True)


def reopen_trials(folder: StudyFolder, unless: Collection[int]) -> list[int]:
    """Set finished trials running again, which Optuna itself never does. Returns their numbers."""
    with open_storage(folder) as storage:
        finished = storage.get_all_trials(_only_study(storage, folder)._study_id, False, _FINISHED)
        lost = [trial for trial in finished if trial.number not in unless]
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
    with _faults_explained(path), disk.writing_to(path.parent), hushed():
        storage = RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
        sqlalchemy.event.listen(storage.engine, "checkout", _skip_flushes)
        try:
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()


def _skip_flushes(connection: sqlite3.Connection, *_: object) -> None:
    """A power cut may then lose the last writes, which the trials' folders hold too."""
    connection.execute("PRAGMA synchronous = NORMAL")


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
