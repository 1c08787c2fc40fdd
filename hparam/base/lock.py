"""The lock that lets only one process write to a folder, and says which one."""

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

OWNER_FILE = "holder.json"


class LockOwner(Record):
    process: int
    user: str
    host: str
    since: str

    @classmethod
    def this(cls) -> Self:
        user = psutil.Process().username()  # Its number, if it has no name, as in a container.
        since = time.strftime("%Y-%m-%d %H:%M:%S")
        return cls(process=os.getpid(), user=user, host=socket.gethostname(), since=since)

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """Return the folder's owner, if it is alive. One on another host is assumed to be."""
        with suppress(HparamError):
            owner = cls.load(folder / OWNER_FILE)
            if owner.host != socket.gethostname() or psutil.pid_exists(owner.process):
                return owner
        return None

    def __str__(self) -> str:
        return f"process {self.process} of {self.user} on {self.host}, since {self.since}"


@contextmanager
def locked(lock: Path, activity: str, flag: str) -> Iterator[None]:
    """Hold the lock, or refuse if it is taken. The system frees it however the process ends."""
    folder = lock.parent
    try:
        held = filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        owner = LockOwner.of(folder) or "it has just begun"
        raise HparamError(
            f"Another {activity} is running on {folder}: {owner}. Wait for it, stop it, or give "
            f"another {flag}."
        ) from None

    with held:
        try:
            LockOwner.this().save(folder / OWNER_FILE)
            yield
        finally:
            (folder / OWNER_FILE).unlink(missing_ok=True)
