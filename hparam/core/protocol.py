"""What a coordinator and its workers say to each other: tasks in, events out, verdicts back."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from hparam.core.functions import Functions
from hparam.core.space import Params
from hparam.core.study_folder import Result, StudyFolder, TrialFolder


@dataclass(frozen=True, kw_only=True, slots=True)
class TrainTask:
    """Train one trial into a folder that no other attempt writes to."""

    study: StudyFolder
    number: int
    attempt: int
    params: Params
    seed: int
    functions: Functions = field(default_factory=Functions)
    deadline: float | None = None
    """The `time.time()` by which the trial must be exported, and have had time to be tested."""

    @property
    def folder(self) -> TrialFolder:
        return TrialFolder(self.study.attempts / f"{self.number:04}.{self.attempt}")


@dataclass(frozen=True, kw_only=True, slots=True)
class ScoreTask:
    """Score the weighted mean of exported models on one split."""

    study: StudyFolder
    models: dict[Path, float]
    split: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Evaluated:
    """The worker waits for a `Verdict` after sending this."""

    rows_seen: int
    best: float
    batch_size: int
    learning_rate: float


@dataclass(frozen=True, slots=True)
class Verdict:
    prune: bool


@dataclass(frozen=True, slots=True)
class Finished:
    result: Result


@dataclass(frozen=True, slots=True)
class Failed:
    """The task raised an exception. Its traceback is in the log."""

    reason: str
    is_fatal: bool = False
    """Whether the user must mend it before any trial can run."""


@dataclass(frozen=True, slots=True)
class Died:
    """The worker is gone. Its executor says so in its place."""

    reason: str


Task = TrainTask | ScoreTask
Event = Evaluated | Finished | Failed | Died


def send(pipe: IO[bytes], message: Task | Event | Verdict) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Return the next message from our own process, or None once that has gone."""
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        return None
