"""Where a study's Optuna database is: a SQLite file in its folder, or a PostgreSQL server."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import sqlalchemy

from hparam.base.errors import HparamError, require_extra
from hparam.study.folders import StudyFolder
from hparam.study.records import Server, StudyRecord

LOCAL = "local"
_SECRET_OPTIONS = ["password", "sslpassword"]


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
