"""The tasks and messages that a coordinator sends to workers, and the events that they return."""

import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field, computed_field

from hparam.base.errors import IS_FROM_PYTHON, HparamError
from hparam.base.records import Record
from hparam.settings.functions import Functions
from hparam.space.parameters import Params
from hparam.study.folders import AttemptFolder, StudyFolder, TrainingFolder
from hparam.study.records import Entry

# A head is memorised once its loss is at most this share of a constant prediction's.
_MEMORISED_SHARE = 0.05


class HeadFit(Record):
    """How well one head was memorised."""

    loss: float | None
    """The lowest loss reached, or None if it was never finite."""
    constant_loss: float
    """The loss of a constant prediction on the same rows."""

    @property
    def is_memorised(self) -> bool:
        return self.loss is not None and self.loss <= _MEMORISED_SHARE * self.constant_loss + 1e-6


class OverfitResult(Record):
    """How well the default model memorised one small batch."""

    n_rows: int
    n_steps: int
    n_contradictions: int
    """The number of rows that have another row's inputs but different targets."""
    heads: dict[str, HeadFit]

    @computed_field(alias="memorised")  # type: ignore[prop-decorator]
    @property
    def is_memorised(self) -> bool:
        return all(head.is_memorised for head in self.heads.values())


@dataclass(frozen=True, kw_only=True, slots=True)
class _Task:
    functions: Functions = field(default_factory=Functions)
    is_from_python: bool = field(default_factory=IS_FROM_PYTHON.get)
    """Decides how the worker's messages spell options."""


@dataclass(frozen=True, kw_only=True, slots=True)
class TrainTask(_Task):
    """Train one trial, in a folder that no other attempt writes to."""

    study: StudyFolder
    entry: Entry
    attempt: AttemptFolder
    seed: int
    checkpoint: Path | None = None
    """An earlier attempt's checkpoint, to resume from."""
    deadline: float | None = None
    """The `time.time()` by which the trial must be exported and tested."""
    screening_seconds: float = math.inf
    """How long its screening may take."""

    @property
    def number(self) -> int:
        return self.entry.number

    @property
    def params(self) -> Params:
        return self.entry.params


@dataclass(frozen=True, kw_only=True, slots=True)
class ScoreTask(_Task):
    """Score the weighted mean of exported models on one split."""

    study: StudyFolder
    models: dict[Path, float]
    split: str
    thresholds: dict[str, float]


@dataclass(frozen=True, kw_only=True, slots=True)
class OverfitTask(_Task):
    """Train the default model on one small batch."""

    study: StudyFolder


@dataclass(frozen=True, kw_only=True, slots=True)
class LongTask(_Task):
    """Run a long training, from its newest checkpoint if it has one."""

    folder: TrainingFolder
    deadline: float = math.inf


@dataclass(frozen=True, slots=True)
class GpuTask(_Task):
    """Describe the worker's GPUs. A worker that cannot compute on them fails as it starts."""


class GpuFeatures(Record):
    """What all of a worker's GPUs can do."""

    has_bfloat16: bool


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
    """The model has been evaluated. The worker now waits for a `Verdict`."""

    rows_seen: int
    best: float
    batch_size: int
    learning_rate: float


@dataclass(frozen=True, slots=True)
class Verdict:
    """The answer to `Evaluated`."""

    prune: bool


@dataclass(frozen=True, slots=True)
class SaveAndExit:
    """Asks a worker to save what it has, and exit."""


@dataclass(frozen=True, slots=True)
class Finished:
    """The task has succeeded."""

    result: Record | None


@dataclass(frozen=True, slots=True)
class Failed:
    """The task raised an exception. Its traceback is in the log."""

    reason: str
    is_fatal: bool = False
    """Whether the user must fix it before any trial can run."""


@dataclass(frozen=True, slots=True)
class Died:
    """The worker is gone. Its pool sends this event for it."""

    reason: str
    is_lost: bool = False
    """Whether the machine or the connection was lost, which is not the task's fault."""


Task = TrainTask | ScoreTask | OverfitTask | LongTask | GpuTask
Message = Verdict | SaveAndExit
Ending = Finished | Failed | Died
Event = Heartbeat | LogLine | Saved | Evaluated | Ending


class Placement(Record):
    """The devices and threads that one worker may use."""

    gpus: list[str] = Field(default_factory=list)
    """The GPUs' names for CUDA_VISIBLE_DEVICES."""
    gpu_megabytes: int | None = None
    """The limit on GPU memory. With None, memory is taken as needed."""
    n_cpu_devices: int = 1
    n_threads: int = 1


def own_rank() -> tuple[int, int]:
    """Return this process's rank in TF_CONFIG, and the number of processes. The chief is rank 0."""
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
