"""Takes a study folder for one search, without ever taking someone's other files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock

from hparam.core.errors import HparamError
from hparam.core.study_folder import StudyFolder


@contextmanager
def claimed(folder: StudyFolder) -> Iterator[None]:
    """Hold the folder's lock. If no study comes of it, leave nothing behind."""
    if not (folder.exists() or _is_vacant(folder)):
        raise HparamError(
            f"{folder.path} exists and is not a study: it has no {folder.record.name}. "
            "Give --study a new folder."
        )

    created = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder.lock).acquire(blocking=False)
    except filelock.Timeout:
        raise HparamError(
            f"Another search is running on {folder.path}. Wait for it, or give another --study."
        ) from None

    try:
        with lock:
            yield
    finally:
        if not folder.exists():
            shutil.rmtree(folder.prepared_table, ignore_errors=True)
            for file in (
                folder.statistics,
                folder.sample,
                folder.database,
                folder.log,
                folder.lock,
            ):
                file.unlink(missing_ok=True)
            with suppress(OSError):  # Something else has been put there meanwhile.
                for path in created:
                    path.rmdir()


def _is_vacant(folder: StudyFolder) -> bool:
    """Whether the folder is absent, empty, or was left by a search killed before it began."""
    if not folder.path.is_dir():
        return not folder.path.exists()
    is_abandoned = folder.lock.exists() and not folder.trials.exists()
    return is_abandoned or not any(folder.path.iterdir())
