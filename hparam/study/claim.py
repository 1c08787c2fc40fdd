"""Takes a folder for one search or one training, without ever taking someone's other files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from hparam.base import atomic
from hparam.base.errors import HparamError
from hparam.base.lock import OWNER_FILE, locked


class Workplace(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def record(self) -> Path:
        """Written last, when the work is created."""

    @property
    def lock(self) -> Path: ...

    def first_files(self) -> list[Path]:
        """Whatever may be written before the record."""

    def written_in_place(self) -> Iterable[Path]:
        """Whatever is written to or removed from, rather than replaced."""


@contextmanager
def claimed(folder: Workplace, activity: str, flag: str) -> Iterator[None]:
    """Hold the folder's lock. If no work comes of it, leave nothing behind."""
    if not (folder.record.is_file() or _is_vacant(folder)):
        raise HparamError(
            f"{folder.path} holds other files, and no {folder.record.name}. "
            f"Give {flag} a new folder."
        )
    for path in folder.written_in_place():
        if path.is_symlink():  # Someone else's folder must not lead our writes out of itself.
            raise HparamError(
                f"{path} is a link, and a {activity} writes only inside its own folder. "
                "Put what it points to in its place."
            )

    with atomic.folder_if_used(folder.path), locked(folder.lock, activity, flag):
        try:
            yield
        finally:
            for path in [] if folder.record.is_file() else folder.first_files():
                atomic.remove(path)


def _is_vacant(folder: Workplace) -> bool:
    """Whether the folder is absent, empty, or was left by a process killed before it began."""
    if not folder.path.is_dir():
        return not folder.path.exists()
    found = {path for path in folder.path.iterdir() if path.suffix != ".draft"}
    own = {*folder.first_files(), folder.path / OWNER_FILE}
    return not found or (folder.lock in found and found <= own)
