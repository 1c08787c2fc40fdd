"""Opens a study's Optuna database, which one process writes and any number read."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import psutil
import sqlalchemy
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage

from hparam.base import atomic
from hparam.base.errors import HparamError, causes, option, require_extra
from hparam.study.optuna_support import quiet_optuna
from hparam.study.records import Server
from hparam.study.stored import StoredStudy

LOCAL = "local"
"""The `--storage` that stands for the file in the study's folder."""

_SECRET_OPTIONS = ["password", "sslpassword"]
# How the names of network file systems start.
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "afp", "afs", "9p", "virtiofs", "vboxsf", "fuse."),
    *("lustre", "gpfs", "beegfs", "ceph", "gfs2", "ocfs2", "panfs", "wekafs"),
)


@dataclass(frozen=True, slots=True)
class Database:
    """The address of an SQLite file, or of one study on a PostgreSQL server."""

    url: sqlalchemy.URL = field(repr=False)
    """The full address. It may hold a password, so only `shown` is printed or stored."""
    study_name: str | None = None
    """The study's name on a server. None for a file, which holds one study."""

    @classmethod
    def at(cls, file: Path) -> Self:
        return cls(sqlalchemy.URL.create("sqlite", database=str(file.absolute())))

    @classmethod
    def of(cls, study: StoredStudy, storage: str | None = None) -> Self:
        """Return the database that `--storage` names, or else the study's file.

        A record may be anyone's, and a connection would offer this user's password. So the server
        that it names is never connected to unasked.
        """
        if (server := study.record.server) and not storage:
            raise HparamError(
                f"{study.folder} last used the database {server.url!r}, and hparam connects only "
                "to a server that you name. If you trust that one, name it with "
                f"{option('storage')}. To search without it, add {option('storage', LOCAL)}."
            )
        if not storage or storage == LOCAL:
            return cls.at(study.folder.database)

        # A copy of the folder is another study, and must not write to the original's.
        place = study.path.resolve()
        suffix = hashlib.sha256(f"{study.record.id}{place}".encode()).hexdigest()[:6]
        return cls(server_url(storage), f"{place.name}-{suffix}")

    @property
    def file(self) -> Path | None:
        return None if self.study_name else Path(str(self.url.database))

    @property
    def shown(self) -> str:
        """The address without any password."""
        return str(self.file or _without_password(self.url))

    @property
    def server(self) -> Server | None:
        return Server(url=self.shown, study_name=self.study_name) if self.study_name else None


def server_url(text: str) -> sqlalchemy.URL:
    """Parse `--storage`. The error never repeats it, since it may hold a misplaced password."""
    try:
        url = sqlalchemy.make_url(text)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    is_valid = url and text.count("@") <= 1 and "@" not in f"{url.host}{url.database}"
    if not (url and is_valid and url.get_backend_name() in ("postgres", "postgresql")):
        raise HparamError(
            f"{option('storage')} is not a URL like postgresql://USER:PASSWORD@HOST:5432/DATABASE. "
            "Correct it, and write each @ or / in a password as %40 or %2F."
        )
    require_extra("postgres", ["psycopg"], option("storage"))
    return url.set(drivername="postgresql+psycopg")


def shown_storage(storage: str) -> str:
    """Return a `--storage` as it may be printed, which is without its password."""
    return storage if storage == LOCAL else str(_without_password(server_url(storage)))


def _without_password(url: sqlalchemy.URL) -> sqlalchemy.URL:
    query = url.difference_update_query(_SECRET_OPTIONS).query
    return sqlalchemy.URL.create(
        url.drivername, url.username, None, url.host, url.port, url.database, query
    )


def prepare_file(file: Path) -> None:
    """Write an empty database unless the file holds one, and choose its journal."""
    if not (file.exists() and file.stat().st_size):
        with atomic.drafting(file) as draft:
            draft.touch()
            _choose_journal(draft)
            with open_storage(Database.at(draft)):
                pass  # Connecting creates Optuna's tables.
            for suffix in ("-wal", "-shm", "-journal"):  # SQLite would apply an old log to it.
                Path(f"{file}{suffix}").unlink(missing_ok=True)
    _choose_journal(file)  # It may have been made on another kind of disk.


def _choose_journal(file: Path) -> None:
    """Turn on SQLite's write-ahead log, so that a reader never blocks the search.

    On a network file system it is turned off, because it needs shared memory.
    """
    place = file.resolve()
    mounts = [x for x in psutil.disk_partitions(all=True) if place.is_relative_to(x.mountpoint)]
    kinds = {len(mount.mountpoint): mount.fstype for mount in mounts}  # The last mount wins.
    is_remote = kinds and kinds[max(kinds)].startswith(_NETWORK_FILE_SYSTEMS)

    # With a dashboard open, this fails until the next run. `open_storage` reports other errors.
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as connection:
        connection.execute(f"PRAGMA journal_mode = {'DELETE' if is_remote else 'WAL'}")


@contextmanager
def open_storage(database: Database) -> Iterator[RDBStorage]:
    """Connect to a database. While it is open, its errors are raised as HparamError."""
    file = database.file
    if file and not file.is_file():  # Connecting would create an empty one.
        raise HparamError(
            f"{file} is missing. Rebuild it with hparam search --study {file.parent}."
        )

    url = database.url.render_as_string(hide_password=False)
    options: dict[str, Any] = {"connect_args": {"connect_timeout": 20}, "pool_pre_ping": True}
    if file:  # In a URL, SQLAlchemy 2.0 would end the path at a question mark.
        url = f"sqlite:///{file.name}"
        options = {"creator": partial(_connect, file)}

    with (
        _errors_explained(database),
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
    # This is faster. A power cut may lose the last writes, but the trials' folders restore them.
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


@contextmanager
def _errors_explained(database: Database) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.DatabaseError, StorageInternalError) as error:
        cause = next(
            (x.orig for x in causes(error) if isinstance(x, sqlalchemy.exc.DBAPIError)), error
        )
        if database.file is None:
            cure = (
                f"Check the server, and give any password in {option('storage')} or in PGPASSWORD. "
                f"To search without it, add {option('storage', LOCAL)}."
            )
        elif isinstance(cause, sqlite3.OperationalError):
            cure = "Check that its disk has room and that nothing else writes to it."
        else:
            cure = "Move it away, and run the search again to rebuild it from the trials' folders."
        first_line = str(cause).partition("\n")[0]
        raise HparamError(f"Cannot use {database.shown}: {first_line}. {cure}") from None
