"""Takes a study folder for one search, without ever taking someone's other files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hparam.core import atomic
from hparam.core.errors import HparamError
from hparam.core.holder import holding
from hparam.core.study_folder import StudyFolder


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
        with holding(folder.lock, "search", "--study"):
            try:
                yield
            finally:
                if not folder.exists():
                    _clear(folder)
    finally:
        with suppress(OSError):  # A folder that holds anything stays.
            for path in created:
                path.rmdir()


def _clear(folder: StudyFolder) -> None:
    made = [folder.prepared_table, folder.statistics, folder.sample, folder.probe, folder.database]
    for path in (*made, folder.log, folder.lock):
        atomic.remove(path)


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
    written += [folder.tensorboard, *folder.tensorboard.glob("*")]
    for path in written:
        if path.is_symlink():
            raise HparamError(
                f"{path} is a link, and a search writes only inside its study's folder. "
                "Put what it points to in its place."
            )
