"""Where each file of a study or of a long training lives."""

import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self, TypeVar

from hparam.base.errors import HparamError, listing
from hparam.base.messages import skipping_damage
from hparam.base.records import Record
from hparam.settings.space import Params
from hparam.study.records import EnsembleRecord, Result, RunRecord

STUDIES = Path("studies")
Stored = TypeVar("Stored", bound=Record)


@dataclass(frozen=True, slots=True)
class TrialFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "trial.json"

    @property
    def failure(self) -> Path:
        """All that a failed trial's folder holds."""
        return self.path / "failure.json"

    @property
    def history(self) -> Path:
        return self.path / "history.csv"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def predictions(self) -> Path:
        """For the study's sample of validation rows."""
        return self.path / "predictions.npz"

    @property
    def probe(self) -> Path:
        """What the trained model gave for the study's probe rows. Every export must agree."""
        return self.path / "probe.npz"

    @property
    def keras_model(self) -> Path:
        """The user's own Keras model, if the trial trained one."""
        return self.path / "core.keras"

    @property
    def test_result(self) -> Path:
        return self.path / "test.json"

    def read_test_result(self) -> Result | None:
        return _load_if_whole(Result, self.test_result)


@dataclass(frozen=True, slots=True)
class AttemptFolder:
    """Where one worker's go at a trial writes, and no other's."""

    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def result(self) -> TrialFolder:
        """Appears whole, for the coordinator to move among the trials."""
        return TrialFolder(self.path / "result")


@dataclass(frozen=True, slots=True)
class StudyFolder:
    path: Path

    START_ANOTHER: ClassVar = "or start another study with --study"

    def __str__(self) -> str:
        return str(self.path)

    @classmethod
    def all(cls) -> list[Self]:
        """Return the studies under `studies/`."""
        return [study for study in map(cls, sorted(STUDIES.glob("*"))) if study.exists()]

    @classmethod
    def find(cls, path: Path | None) -> Self:
        """Return the study at `path`, or else the only one under `studies/`. Creates nothing."""
        if path is not None and cls(path).exists():
            return cls(path)

        found = [str(other.path) for other in cls.all()]
        if path is None and len(found) == 1:
            return cls(Path(found[0]))

        cure = (
            f"Name one of: {listing(found)}." if found else "Start one with hparam search --data."
        )
        if path is not None:
            cause = "has no study.json" if path.exists() else "does not exist"
            raise HparamError(f"There is no study at {path}: it {cause}. {cure}")
        how_many = "are several studies" if found else "is no study"
        raise HparamError(f"There {how_many} under {STUDIES}/. {cure}")

    def absolute(self) -> Self:
        """For a worker, which may be elsewhere."""
        return type(self)(self.path.absolute())

    def exists(self) -> bool:
        """Creating a study writes its record last."""
        return self.record.is_file()

    @property
    def record(self) -> Path:
        return self.path / "study.json"

    @property
    def statistics(self) -> Path:
        return self.path / "statistics.json"

    @property
    def sample(self) -> Path:
        """The targets of a fixed sample of validation rows."""
        return self.path / "sample.npz"

    @property
    def probe(self) -> Path:
        """The inputs of a few validation rows."""
        return self.path / "probe.npz"

    @property
    def ensemble(self) -> Path:
        return self.path / "ensemble.json"

    @property
    def database(self) -> Path:
        return self.path / "study.db"

    @property
    def log(self) -> Path:
        return self.path / "search.log"

    @property
    def lock(self) -> Path:
        return self.path / "search.lock"

    @property
    def prepared_table(self) -> Path:
        return self.path / "data.m"

    @property
    def attempts(self) -> Path:
        """Holds a folder for each unfinished trial, and in that one for each attempt at it."""
        return self.path / "attempts"

    @property
    def trials(self) -> Path:
        return self.path / "trials"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def artifacts(self) -> Path:
        """Files that people attach in the dashboard."""
        return self.path / "artifacts"

    def read_ensemble(self) -> EnsembleRecord | None:
        return _load_if_whole(EnsembleRecord, self.ensemble)

    @contextmanager
    def rebuildable(self) -> Iterator[None]:
        """Offer a search as the cure for a damaged file that it can rebuild."""
        try:
            yield
        except HparamError as error:
            command = shlex.join(["hparam", "search", "--study", str(self.path)])
            raise HparamError(f"{error} Or rebuild it with {command}.") from None

    def first_files(self) -> list[Path]:
        return [self.prepared_table, self.statistics, self.sample, self.probe, self.log, self.lock]

    def written_in_place(self) -> Iterator[Path]:
        yield from (self.log, self.lock, *self.path.glob(f"{self.database.name}*"))
        yield from (self.attempts, *self.attempts.rglob("*"))
        yield from (self.trials, *self.trials.glob("*"), self.tensorboard)

    def entry(self, number: int) -> Path:
        return self.attempts / f"{number:04}" / "entry.json"

    def trial(self, number: int, params: Params) -> TrialFolder:
        return TrialFolder(self.trials / f"{number:04}-{params.label}")

    def dataset_path(self, record: RunRecord) -> Path:
        return self.prepared_table if record.targets else Path(record.data)


def by_number(parent: Path) -> dict[int, Path]:
    """Return the folders whose names start with a number, such as those of trials."""
    numbered = {path.name.partition("-")[0]: path for path in parent.glob("*/")}
    return {int(number): path for number, path in numbered.items() if number.isdecimal()}


def set_aside(damaged: Path) -> Path:
    """Rename a file or a folder that is to be made anew, so that what is left of it is kept."""
    kept = damaged.with_name(f"damaged-{secrets.token_hex(2)}-{damaged.name}")
    return damaged.rename(kept)


def _load_if_whole(kind: type[Stored], path: Path) -> Stored | None:
    """Load a record that each run of a search writes as it ends, unless it is absent or damaged."""
    with skipping_damage("It is left out, and the search rebuilds it when it next ends."):
        return kind.load(path) if path.exists() else None
    return None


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
