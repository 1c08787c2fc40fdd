"""The folder of a long training: numbered generations, and beside them what it takes to go on."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from hparam.base.records import FORMAT
from hparam.policy.schedule import SchedulePlan
from hparam.settings.space import Params
from hparam.study.records import RunRecord


class TrainingRecord(RunRecord):
    format: int = FORMAT
    study_id: str | None = None
    trial: int | None
    params: Params
    first_weights: str | None
    """The SavedModel whose weights it starts from."""
    plan: SchedulePlan
    rows_per_export: int
    """The default number of rows between exports."""
    most_cached_rows: int
    has_validation: bool


@dataclass(frozen=True, slots=True)
class TrainingFolder:
    out: Path
    """Holds the generations. TensorFlow Serving ignores whatever is not named by a number."""

    START_ANOTHER: ClassVar = "or start another training with --out"

    def __str__(self) -> str:
        return str(self.out)

    def absolute(self) -> Self:
        """For a worker, in which the user's code may change the current folder."""
        return type(self)(self.out.absolute())

    def exists(self) -> bool:
        return self.record.is_file()

    @property
    def raw(self) -> Path:
        """Holds the generations of raw weights, if those of averaged ones are published too."""
        return self.out / "raw"

    @property
    def path(self) -> Path:
        return self.out / "training"

    @property
    def record(self) -> Path:
        return self.path / "training.json"

    @property
    def statistics(self) -> Path:
        return self.path / "statistics.json"

    @property
    def history(self) -> Path:
        return self.path / "history.csv"

    @property
    def prepared_table(self) -> Path:
        return self.path / "data.m"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def lock(self) -> Path:
        return self.path / "train.lock"

    def dataset_path(self, record: RunRecord) -> Path:
        return self.prepared_table if record.targets else Path(record.data)

    def first_files(self) -> list[Path]:
        return [self.prepared_table, self.statistics, self.log, self.lock]

    def written_in_place(self) -> list[Path]:
        return [self.path, self.raw, self.log, self.lock, self.checkpoint(0).parent]

    def checkpoint(self, rows_seen: int) -> Path:
        return self.path / "checkpoints" / f"{rows_seen:015}.npz"

    def checkpoints(self) -> list[int]:
        """Return the rows that each has seen, from the oldest on."""
        paths = self.checkpoint(0).parent.glob("*.npz")
        return sorted(int(path.stem) for path in paths if path.stem.isdecimal())


def surplus(checkpoints: list[int], n_recent: int, n_long_term: int) -> list[int]:
    """Return those to remove, so that the older ones that stay are spread over the whole run."""
    older, removed = checkpoints[:-n_recent], []
    while len(older) > n_long_term:
        around = [0, *older, checkpoints[-n_recent]]
        most_crowded = min(range(len(older)), key=lambda i: around[i + 2] - around[i])
        removed.append(older.pop(most_crowded))
    return removed
