"""The study's Optuna database: a SQLite file that one process writes and any number read."""

import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.exceptions import ExperimentalWarning
from optuna.storages import RDBStorage

from hparam.core.errors import HparamError
from hparam.core.objective import Objective
from hparam.core.study_folder import StudyFolder


def create_database(folder: StudyFolder, objective: Objective) -> None:
    folder.database.unlink(missing_ok=True)
    # With a write-ahead log, a reader such as the dashboard never blocks the search.
    with closing(sqlite3.connect(folder.database)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")

    with _connected(folder.database) as storage:
        study = optuna.create_study(
            storage=storage,
            study_name=folder.path.resolve().name,
            direction="maximize" if objective.maximize else "minimize",
        )
        study.set_metric_names([objective.name])


@contextmanager
def open_storage(folder: StudyFolder) -> Iterator[RDBStorage]:
    if not folder.database.is_file():  # Connecting would create an empty one.
        raise HparamError(f"{folder.database} is missing. Restore it, or start another --study.")
    with _connected(folder.database) as storage:
        yield storage


@contextmanager
def open_study(folder: StudyFolder) -> Iterator[optuna.Study]:
    with open_storage(folder) as storage:
        studies = storage.get_all_studies()
        if not studies:
            raise HparamError(f"{folder.database} holds no study. Restore it, or start another.")
        yield optuna.load_study(study_name=studies[0].study_name, storage=storage)


@contextmanager
def _connected(path: Path) -> Iterator[RDBStorage]:
    url = sqlalchemy.URL.create("sqlite", database=str(path.resolve())).render_as_string()
    with _optuna_hushed():
        try:
            storage = RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
        except sqlalchemy.exc.DatabaseError as error:
            raise HparamError(f"Cannot open {path}: {error.orig}. Restore it.") from None
        try:
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()


@contextmanager
def _optuna_hushed() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
