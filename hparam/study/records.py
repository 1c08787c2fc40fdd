"""The records that studies and long trainings store."""

import math
import secrets
from typing import Annotated, Self

from pydantic import Field, Strict

from hparam.base.records import FORMAT, Record
from hparam.policy.schedule import SchedulePlan, Stop
from hparam.policy.search_space import SearchSpace
from hparam.schema.schema import Schema
from hparam.scoring.metrics import Scores
from hparam.scoring.objective import Objective
from hparam.settings.settings import Settings
from hparam.settings.space import Params

Metrics = dict[str, dict[str, float | None]]
"""By head, then by metric. None where a metric is undefined."""


MOST_SHARE_LEFT = 0.05


class Problem(Record):
    settings: Settings
    data_schema: Schema

    @property
    def objective(self) -> Objective:
        return Objective.choose(self.data_schema.heads, self.settings.objective)


class Result(Record):
    """How one model scores on one split."""

    value: float | None
    metrics: Metrics

    @classmethod
    def of(cls, scores: Scores, objective: Objective) -> Self:
        metrics = {
            head: {name: _finite(figure) for name, figure in score.metrics.items()}
            for head, score in scores.items()
        }
        return cls(value=_finite(objective.value(scores)), metrics=metrics)


def _finite(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None


class Server(Record):
    """Where Optuna's database is, if not in the study's folder."""

    url: str
    """Without a password."""
    study_name: str


class RunRecord(Problem):
    """What the records of a study and of a long training both state about their data."""

    data: str
    """What `--data` last named, as an absolute path with its links not followed."""
    targets: list[str] = Field(default_factory=list)
    """The target columns, if that is a table, which is then prepared into the work's folder."""
    table_digest: str | None = None
    """Of that table's file."""
    fingerprint: dict[str, str] = Field(default_factory=dict)
    """Of the data set. A training that follows its data has none."""


class StudyRecord(RunRecord):
    """What every trial of a study shares."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: secrets.token_hex(4), pattern="^[0-9a-f]+$")
    server: Server | None = None
    search_space: SearchSpace = Field(alias="agenda")
    plan: SchedulePlan
    fits_in_memory: bool
    """Decided once, since it changes the order of the rows."""
    constant: dict[str, Result]
    """By split, what a prediction that ignores the inputs scores."""
    warnings: list[str] = Field(default_factory=list)
    """About the data, as the study began."""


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


class Entry(Record):
    """All that is known of a trial until it ends."""

    number: int
    params: Params


class TrialRecord(Entry):
    seed: int
    stop: Annotated[Stop, Strict(False)]
    validation: Result
    """The best evaluation, which is the exported model's."""
    best_epoch: float
    epochs: float
    seconds: float
    n_parameters: int
    latency_ms: float | None
    """None if the model was too large to be built."""
    started: float
    ended: float
    """Each a `time.time()`. After an interruption, `started` is as if there had been none."""


class FailureRecord(Entry):
    reason: str


class EnsembleRecord(Record):
    """A weighted mean of trials, and its scores."""

    weights: dict[str, float]
    """By trial number. They add up to 1."""
    n_parameters: int
    n_rows: int
    """How many validation rows chose it."""
    validation: Result
    best_alone: Result
    """The best trial on those same rows."""
    test: Result | None = None


class HeadFit(Record):
    loss: float | None
    """The lowest that was reached, or None if it was never finite."""
    constant_loss: float
    """That of a prediction that ignores the inputs, on the same rows."""

    @property
    def is_memorised(self) -> bool:
        return self.loss is not None and self.loss <= MOST_SHARE_LEFT * self.constant_loss + 1e-6


class OverfitResult(Record):
    n_rows: int
    n_steps: int
    n_contradictions: int
    """Rows that have the inputs of another, but not its targets."""
    heads: dict[str, HeadFit]

    @property
    def is_memorised(self) -> bool:
        return all(head.is_memorised for head in self.heads.values())
