"""Takes a study folder for one search, without ever taking someone's other files."""

import getpass
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

import filelock

from hparam.core import atomic
from hparam.core.errors import HparamError
from hparam.core.records import Record
from hparam.core.study_folder import StudyFolder


class _Holder(Record):
    process: int
    user: str
    host: str
    since: str

    @classmethod
    def this(cls) -> Self:
        user = str(os.getuid())
        with suppress(KeyError, OSError):  # A container's user may have no name.
            user = getpass.getuser()
        since = time.strftime("%Y-%m-%d %H:%M:%S")
        return cls(process=os.getpid(), user=user, host=socket.gethostname(), since=since)

    def __str__(self) -> str:
        return f"process {self.process} of {self.user} on {self.host}, since {self.since}"


@contextmanager
def claimed(folder: StudyFolder) -> Iterator[None]:
    """Hold the folder's lock. If no study comes of it, leave nothing behind."""
    if not (folder.exists() or _is_vacant(folder)):
        raise HparamError(
            f"{folder.path} exists and is not a study: it has no {folder.record.name}. "
            "Give --study a new folder."
        )
    _require_no_links(folder)

    created = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder.lock).acquire(blocking=False)
    except filelock.Timeout:
        holder = f": {_Holder.load(folder.holder)}" if folder.holder.exists() else ""
        raise HparamError(
            f"Another search is running on {folder.path}{holder}. Wait for it, stop it, or give "
            "another --study."
        ) from None

    with lock:
        try:
            _Holder.this().save(folder.holder)
            yield
        finally:
            folder.holder.unlink(missing_ok=True)
            if not folder.exists():
                own = (folder.prepared_table, folder.statistics, folder.sample, folder.database)
                for path in (*own, folder.log, folder.lock):
                    atomic.remove(path)
                with suppress(OSError):  # Something else has been put there meanwhile.
                    for path in created:
                        path.rmdir()


def _is_vacant(folder: StudyFolder) -> bool:
    """Whether the folder is absent, empty, or was left by a search killed before it began."""
    if not folder.path.is_dir():
        return not folder.path.exists()
    is_abandoned = folder.lock.exists() and not folder.trials.exists()
    return is_abandoned or not any(folder.path.iterdir())


def _require_no_links(folder: StudyFolder) -> None:
    """A study from someone else must not lead our writes and removals out of its folder."""
    written = [folder.log, folder.lock, folder.attempts, folder.trials, *folder.trials.glob("*")]
    written += [*folder.path.glob(f"{folder.database.name}*"), *folder.attempts.rglob("*")]
    for path in written:
        if path.is_symlink():
            raise HparamError(
                f"{path} is a link, and a search writes only inside its study's folder. "
                "Put what it points to in its place."
            )
