"""Who is working on a folder that only one process may write to."""

import getpass
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import filelock
import psutil

from hparam.base.errors import HparamError
from hparam.base.records import Record

HOLDER = "holder.json"


class Holder(Record):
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

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """One on another host is taken to be alive."""
        with suppress(HparamError):
            holder = cls.load(folder / HOLDER)
            if holder.host != socket.gethostname() or psutil.pid_exists(holder.process):
                return holder
        return None

    def __str__(self) -> str:
        return f"process {self.process} of {self.user} on {self.host}, since {self.since}"


@contextmanager
def holding(lock: Path, activity: str, flag: str) -> Iterator[None]:
    """Have the lock's folder alone. The system lets go of the lock however the process ends."""
    folder = lock.parent
    try:
        held = filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        raise HparamError(
            f"Another {activity} is running on {folder}: {Holder.of(folder) or 'it has just begun'}"
            f". Wait for it, stop it, or give another {flag}."
        ) from None

    with held:
        try:
            Holder.this().save(folder / HOLDER)
            yield
        finally:
            (folder / HOLDER).unlink(missing_ok=True)
