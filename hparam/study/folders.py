"""Where each file of a study or of a long training is kept. The names are a stored format."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from hparam.base import atomic, messages
from hparam.base.errors import HparamError, listing, option
from hparam.base.lock import OWNER_FILE, locked
from hparam.space.parameters import Params
from hparam.study.records import RunRecord

STUDIES = Path("studies")


@dataclass(frozen=True)
class _Entry:
    """A class attribute that gives the path of one file or subfolder of each instance."""

    name: str

    def __get__(self, folder: Any, _: type) -> Path:
        return Path(folder.path, self.name)


@dataclass(frozen=True)
class TrialFolder:
    """The files of one trial that has paused or ended."""

    path: Path

    record = _Entry("trial.json")
    failure = _Entry("failure.json")  # The only file of a failed trial.
    history = _Entry("history.csv")
    model = _Entry("model")
    predictions = _Entry("predictions.npz")  # For the study's sample of validation rows.
    probe = _Entry("probe.npz")  # Its outputs for the study's probe rows. Exports must match them.
    totals = _Entry("totals.npz")  # Each fold's own target encoding, which no export may hold.
    test_result = _Entry("test.json")
    explanation = _Entry("explanation.json")
    refit = _Entry("refit.json")

    def keras_model(self, fold: int) -> Path:
        """Return the file of the user's own Keras model, if the trial trained one."""
        return self.path / (f"core-{fold}.keras" if fold else "core.keras")


@dataclass(frozen=True)
class AttemptFolder:
    """The files of one worker's attempt at a trial. No other worker writes here."""

    path: Path

    checkpoint = _Entry("checkpoint.npz")

    @property
    def result(self) -> TrialFolder:
        """The finished trial. It appears all at once, and the coordinator moves it to `trials`."""
        return TrialFolder(self.path / "result")


@dataclass(frozen=True)
class RunFolder:
    """The base of `StudyFolder` and `TrainingFolder`. A run is a search or a long training."""

    out: Path
    """The folder that the user names."""

    # Words for messages.
    ACTIVITY: ClassVar[str]
    NOUN: ClassVar[str]
    ARGUMENT: ClassVar[str]
    """The option that names this folder."""

    record: ClassVar[_Entry]
    log: ClassVar[_Entry]
    lock: ClassVar[_Entry]
    statistics = _Entry("statistics.json")
    prepared_table = _Entry("data.m")

    def __str__(self) -> str:
        return str(self.out)

    @property
    def start_another(self) -> str:
        return f"or start another {self.NOUN} with {option(self.ARGUMENT)}"

    @property
    def path(self) -> Path:
        """The folder that holds the record."""
        return self.out

    def absolute(self) -> Self:
        """Return the folder for a worker, whose current directory may differ."""
        return type(self)(self.out.absolute())

    def exists(self) -> bool:
        """Return whether the run has been created. Its record is written last."""
        return self.record.is_file()

    def dataset_path(self, record: RunRecord) -> Path:
        """Return the run's data set, which is in this folder if it was prepared from a table."""
        return self.prepared_table if record.targets else Path(record.data)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, and log to its file. If no run is created, leave no files."""
        with atomic.writing_to(self.out):
            self._require_own_folder()
            with (
                atomic.folder_if_used(self.path),
                locked(self.lock, self.ACTIVITY, option(self.ARGUMENT)),
            ):
                try:
                    with messages.to_file(self.log):
                        yield
                finally:
                    if not self.exists():
                        for path in self._written_before_record():
                            atomic.remove(path)

    def _require_own_folder(self) -> None:
        """Refuse a folder that holds other files, or a link that would lead a write out of it."""
        if not (self.exists() or self._is_unused()):
            raise HparamError(
                f"{self.path} holds other files, and no {self.record.name}. "
                f"Give {option(self.ARGUMENT)} a new folder."
            )
        for path in self._written_in_place():
            if path.is_symlink():
                raise HparamError(
                    f"{path} is a link, and a {self.ACTIVITY} writes only inside its own folder. "
                    "Replace the link with what it points to."
                )

    def _is_unused(self) -> bool:
        """Return whether the folder is absent, empty, or left by a run killed while starting."""
        if not self.path.is_dir():
            return not self.path.exists()
        found = {path for path in self.path.iterdir() if path.suffix != ".draft"}
        own = {*self._written_before_record(), self.path / OWNER_FILE}
        return not found or (self.lock in found and found <= own)

    def _written_before_record(self) -> list[Path]:
        return [self.prepared_table, self.statistics, self.log, self.lock]

    def _written_in_place(self) -> list[Path]:
        """Return the paths that are changed in place. A link there would be followed."""
        return [self.log, self.lock]


class StudyFolder(RunFolder):
    """The folder of a search. `StoredStudy` reads what is in it."""

    ACTIVITY = "search"
    NOUN = "study"
    ARGUMENT = "study"

    record = _Entry("study.json")
    log = _Entry("search.log")
    lock = _Entry("search.lock")
    database = _Entry("study.db")
    sample = _Entry("sample.npz")  # The targets of a fixed sample of validation rows.
    probe = _Entry("probe.npz")  # The inputs of a few validation rows.
    clues = _Entry("clues.npz")  # What the widths of intervals may follow, in the sample's rows.
    ensemble = _Entry("ensemble.json")
    student = _Entry("student.json")
    trials = _Entry("trials")
    attempts = _Entry("attempts")  # A folder per unfinished trial, with a subfolder per attempt.
    tensorboard = _Entry("tensorboard")
    artifacts = _Entry("artifacts")  # Files that people attach in the dashboard.

    @classmethod
    def all(cls) -> list[Self]:
        """Return the studies under `studies/`."""
        return [study for study in map(cls, sorted(STUDIES.glob("*"))) if study.exists()]

    @classmethod
    def find(cls, path: Path | None) -> Self:
        """Return the study at `path`, or with no `path` the only one under `studies/`."""
        if path is not None and cls(path).exists():
            return cls(path)

        found = cls.all()
        if path is None and len(found) == 1:
            return found[0]

        cure = (
            f"Name one of: {listing(found)}." if found else "Start one with hparam search --data."
        )
        if path is not None:
            cause = "has no study.json" if path.exists() else "does not exist"
            raise HparamError(f"There is no study at {path}: it {cause}. {cure}")
        how_many = "are several studies" if found else "is no study"
        raise HparamError(f"There {how_many} under {STUDIES}/. {cure}")

    def trial(self, number: int, params: Params) -> TrialFolder:
        return TrialFolder(self.trials / f"{number:04}-{params.label}")

    def entry(self, number: int) -> Path:
        """Return the file that holds what an unfinished trial is to do."""
        return self.attempts / f"{number:04}" / "entry.json"

    def _written_before_record(self) -> list[Path]:
        return [self.sample, self.probe, self.clues, *super()._written_before_record()]

    def _written_in_place(self) -> list[Path]:
        databases = self.path.glob(f"{self.database.name}*")
        folders = [self.attempts, *self.attempts.rglob("*"), self.trials, *self.trials.glob("*")]
        return [*super()._written_in_place(), *databases, *folders, self.tensorboard]


class TrainingFolder(RunFolder):
    """The folder of a long training. `out` holds the numbered generations.

    The rest is in subfolders. TensorFlow Serving ignores them, as their names are not numbers.
    """

    ACTIVITY = "training"
    NOUN = "training"
    ARGUMENT = "out"

    record = _Entry("training.json")
    log = _Entry("train.log")
    lock = _Entry("train.lock")
    history = _Entry("history.csv")
    exchange = _Entry("exchange.npz")  # The rows that change splits, because of `--from`.
    start = _Entry("start")  # The weights of `--from` as a SavedModel, for a generation to beat.
    _checkpoints = _Entry("checkpoints")

    @property
    def path(self) -> Path:
        return self.out / "training"

    @property
    def raw(self) -> Path:
        """The generations of raw weights, if they are published besides the averaged ones."""
        return self.out / "raw"

    def checkpoint(self, rows_seen: int) -> Path:
        return self._checkpoints / f"{rows_seen:015}.npz"

    def checkpoints(self) -> list[int]:
        """Return the `rows_seen` of each checkpoint, oldest first."""
        paths = self._checkpoints.glob("*.npz")
        return sorted(int(path.stem) for path in paths if path.stem.isdecimal())

    def _written_before_record(self) -> list[Path]:
        return [self.exchange, *super()._written_before_record()]

    def _written_in_place(self) -> list[Path]:
        return [self.path, self.raw, *super()._written_in_place(), self._checkpoints]


def by_number(parent: Path) -> dict[int, Path]:
    """Return the subfolders whose names start with a number, such as those of trials."""
    numbered = {path.name.partition("-")[0]: path for path in parent.glob("*/")}
    return {int(number): path for number, path in numbered.items() if number.isdecimal()}


def set_aside(damaged: Path) -> Path:
    """Rename a damaged file or folder, so that it is kept when a new one is written."""
    kept = damaged.with_name(f"damaged-{secrets.token_hex(2)}-{damaged.name}")
    return damaged.rename(kept)
