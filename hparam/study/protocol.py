"""What a coordinator and its workers say to each other: tasks in, events out, verdicts back."""

import json
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pydantic import Field

from hparam.base.errors import HparamError
from hparam.base.records import Record
from hparam.settings.functions import Functions
from hparam.settings.space import Params
from hparam.study.folders import AttemptFolder, StudyFolder, TrainingFolder


@dataclass(frozen=True, kw_only=True, slots=True)
class TrainTask:
    """Train one trial into a folder that no other attempt writes to."""

    study: StudyFolder
    number: int
    attempt: AttemptFolder
    params: Params
    seed: int
    functions: Functions = field(default_factory=Functions)
    checkpoint: Path | None = None
    """An earlier attempt's, to carry on from."""
    deadline: float | None = None
    """The `time.time()` by which the trial must be exported, and have had time to be tested."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ScoreTask:
    """Score the weighted mean of exported models on one split."""

    study: StudyFolder
    models: dict[Path, float]
    split: str


@dataclass(frozen=True, kw_only=True, slots=True)
class OverfitTask:
    """Train the default model on one small batch."""

    study: StudyFolder
    functions: Functions


@dataclass(frozen=True, kw_only=True, slots=True)
class LongTask:
    """Carry a long training on, from its newest checkpoint."""

    folder: TrainingFolder
    functions: Functions
    deadline: float | None


@dataclass(frozen=True, slots=True)
class LogLine:
    """A line for the user, at one of the levels of `logging`."""

    level: int
    text: str


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """The task is making progress."""


@dataclass(frozen=True, slots=True)
class Saved:
    """The attempt has a new checkpoint."""

    rows_seen: int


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
class SaveAndExit:
    """Asks a worker to save what it has, and exit."""


@dataclass(frozen=True, slots=True)
class Finished:
    result: Record | None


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
    is_lost: bool = False
    """Whether its whole machine has left, which is no fault of the task."""


Task = TrainTask | ScoreTask | OverfitTask | LongTask
Message = Verdict | SaveAndExit
Ending = Finished | Failed | Died
Event = Heartbeat | LogLine | Saved | Evaluated | Ending


def send(pipe: IO[bytes], message: Task | Message | Event) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Return the next message from our own process, or None once that has gone."""
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        return None


class Placement(Record):
    gpus: list[str] = Field(default_factory=list)
    """As CUDA_VISIBLE_DEVICES takes them."""
    gpu_megabytes: int | None = None
    """None lets the memory in use grow."""
    n_cpu_devices: int = 1
    n_threads: int = 1


def own_rank() -> tuple[int, int]:
    """Return its number and how many there are. The chief is number 0."""
    if not os.environ.get("TF_CONFIG", "").strip("{} "):
        return 0, 1
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        members = [
            (job, i) for job in ("chief", "worker") for i in range(len(cluster.get(job, [])))
        ]
        return members.index((task["type"], int(task["index"]))), len(members)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise HparamError(
            "TF_CONFIG does not name this process as a chief or a worker. Write it like "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
