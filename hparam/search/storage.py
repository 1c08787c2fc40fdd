"""Opens a study's Optuna database, which one process writes and any number read."""

import hashlib
import itertools
import sqlite3
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import optuna
import psutil
import sqlalchemy
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState

from hparam.base import atomic
from hparam.base.errors import HparamError, causes, require_extra
from hparam.search import annotations
from hparam.study.folders import StudyFolder
from hparam.study.records import Server, StudyRecord

LOCAL = "local"
_SECRET_OPTIONS = ["password", "sslpassword"]


_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
_REOPENING = (
    "UPDATE trials SET state = 'RUNNING', datetime_complete = NULL WHERE trial_id = :id",
    "DELETE FROM trial_values WHERE trial_id = :id",
    "DELETE FROM trial_user_attributes WHERE trial_id = :id",
)
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "afp", "afs", "9p", "virtiofs", "vboxsf", "fuse."),
    *("lustre", "gpfs", "beegfs", "ceph", "gfs2", "ocfs2", "panfs", "wekafs"),
)
"""How their names start."""
_REBUILD = "Move it away, and run the search again to rebuild it from the trials' folders."


@dataclass(frozen=True, slots=True)
class Database:
    url: sqlalchemy.URL = field(repr=False)
    """It may hold a password, so only `shown` is ever printed or stored."""
    study_name: str | None = None
    """None for a file, which holds one study."""

    @classmethod
    def at(cls, file: Path) -> Self:
        return cls(sqlalchemy.URL.create("sqlite", database=str(file.absolute())))

    @classmethod
    def of(cls, folder: StudyFolder, record: StudyRecord, given: str | None = None) -> Self:
        """`given` is `--storage`. Without it, the study's own is used, as it was last named."""
        if given == LOCAL or not (address := given or (record.server and record.server.url)):
            return cls.at(folder.database)

        # A copy of the folder is another study, and must not write to the original's.
        place = folder.path.resolve()
        suffix = hashlib.sha256(f"{record.id}{place}".encode()).hexdigest()[:6]
        return cls(server_url(address), f"{place.name}-{suffix}")

    @property
    def file(self) -> Path | None:
        return None if self.study_name else Path(str(self.url.database))

    @property
    def shown(self) -> str:
        url = self.url.difference_update_query(_SECRET_OPTIONS)._replace(password=None)
        return str(self.file or url)

    @property
    def server(self) -> Server | None:
        return Server(url=self.shown, study_name=self.study_name) if self.study_name else None


def server_url(text: str) -> sqlalchemy.URL:
    """No message repeats the text, since a password that is out of place cannot be found in it."""
    try:
        url = sqlalchemy.make_url(text)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    is_sound = url and text.count("@") <= 1 and "@" not in f"{url.host}{url.database}"
    if not (url and is_sound and url.get_backend_name() in ("postgres", "postgresql")):
        raise HparamError(
            "--storage is not a URL like postgresql://USER:PASSWORD@HOST:5432/DATABASE. Correct "
            "it, and write each @ or / in a password as %40 or %2F."
        )
    require_extra("postgres", ["psycopg"], "--storage")
    return url.set(drivername="postgresql+psycopg")


def holds_study(database: Database) -> bool:
    if database.file:
        return database.file.exists() and database.file.stat().st_size > 0
    with open_storage(database) as storage:
        return database.study_name in optuna.get_all_study_names(storage)


def create_study_in(database: Database, record: StudyRecord) -> None:
    def create(where: Database, name: str | None) -> None:
        direction = (
            StudyDirection.MAXIMIZE if record.objective.maximize else StudyDirection.MINIMIZE
        )
        with open_storage(where) as storage:
            study = optuna.create_study(storage=storage, study_name=name, direction=direction)
            annotations.describe_study(study, record)

    if database.file is None:
        create(database, database.study_name)
        return

    with atomic.drafting(database.file) as draft:
        draft.touch()
        _choose_journal(draft)
        create(Database.at(draft), database.file.resolve().parent.name)
        for suffix in ("-wal", "-shm", "-journal"):  # An old one would be applied to this file.
            Path(f"{database.file}{suffix}").unlink(missing_ok=True)


def reopen_trials(database: Database, unless: Collection[int]) -> list[int]:
    """Set finished trials running again, which Optuna itself never does. Returns their numbers."""
    with open_storage(database) as storage:
        finished = _load(storage, database).get_trials(False, _FINISHED)
        lost = [trial for trial in finished if trial.number not in unless]
        with storage.engine.begin() as connection:
            for trial, statement in itertools.product(lost, _REOPENING):
                connection.execute(sqlalchemy.text(statement), {"id": trial._trial_id})
    return [trial.number for trial in lost]


@contextmanager
def open_study(database: Database) -> Iterator[optuna.Study]:
    """Open it for the one process that writes."""
    if database.file and database.file.is_file():  # It may have been made on another disk.
        _choose_journal(database.file)
    with open_storage(database) as storage:
        yield _load(storage, database)


def _choose_journal(file: Path) -> None:
    """Use a write-ahead log, with which a reader never blocks the search, where SQLite allows it.

    The log needs shared memory, which a network file system lacks.
    """
    place = file.resolve()
    mounts = [x for x in psutil.disk_partitions(all=True) if place.is_relative_to(x.mountpoint)]
    kinds = {len(mount.mountpoint): mount.fstype for mount in mounts}  # A later one hides another.
    is_remote = kinds and kinds[max(kinds)].startswith(_NETWORK_FILE_SYSTEMS)

    # An open dashboard puts the change off until the next run. Opening reports any other fault.
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as connection:
        connection.execute(f"PRAGMA journal_mode = {'DELETE' if is_remote else 'WAL'}")


def _load(storage: RDBStorage, database: Database) -> optuna.Study:
    for name in (
        [database.study_name] if database.study_name else optuna.get_all_study_names(storage)
    ):
        return optuna.load_study(study_name=name, storage=storage)
    raise HparamError(f"{database.shown} holds no study. {_REBUILD}")


@contextmanager
def open_storage(database: Database) -> Iterator[RDBStorage]:
    file = database.file
    if file and not file.is_file():  # Connecting would create an empty one.
        raise HparamError(
            f"{file} is missing. Rebuild it with hparam search --study {file.parent}."
        )

    url = database.url.render_as_string(hide_password=False)
    options: dict[str, Any] = {"connect_args": {"connect_timeout": 20}, "pool_pre_ping": True}
    if file:  # In a URL, SQLAlchemy 2.0 would end the path at a question mark.
        url, options = f"sqlite:///{file.name}", {"creator": partial(_connect, file)}

    with (
        _faults_explained(database),
        atomic.writing_to(Path(database.shown).parent),
        quiet_optuna(),
    ):
        storage = RDBStorage(url, engine_kwargs=options)
        try:
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()


def _connect(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=60, check_same_thread=False)
    # A power cut may then lose the last writes, which the trials' folders hold too.
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


@contextmanager
def _faults_explained(database: Database) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.DatabaseError, StorageInternalError) as error:
        fault = next(
            (x.orig for x in causes(error) if isinstance(x, sqlalchemy.exc.DBAPIError)), error
        )
        if database.file is None:
            cure = (
                "Check the server, and give any password in --storage or in PGPASSWORD. "
                f"To search without it, add --storage {LOCAL}."
            )
        elif isinstance(fault, sqlite3.OperationalError):
            cure = "Check that its disk has room and that nothing else writes to it."
        else:
            cure = _REBUILD
        cause = str(fault).partition("\n")[0]
        raise HparamError(f"Cannot use {database.shown}: {cause}. {cure}") from None


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
