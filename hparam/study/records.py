"""The records that studies and long trainings store. Their fields are a stored format."""

import math
import secrets
from typing import Annotated, Self

from pydantic import Field, Strict

from hparam.base.records import Record
from hparam.policy.budget import Budget
from hparam.policy.replay import Replay
from hparam.policy.schedule import SchedulePlan, Stop
from hparam.policy.search_space import Role, SearchSpace
from hparam.policy.strategy import Strategy
from hparam.schema.schema import Schema
from hparam.schema.statistics import MIN_ROWS
from hparam.scoring.intervals import Residuals
from hparam.scoring.objective import Objective
from hparam.scoring.scores import Scores
from hparam.settings.functions import Functions
from hparam.settings.settings import Precision, Settings
from hparam.space.parameters import Params

Metrics = dict[str, dict[str, float | None]]
"""Figures by head, then by metric. None where a metric is undefined."""


class Problem(Record):
    """The settings and the data's schema, which together decide the objective."""

    settings: Settings
    data_schema: Schema
    n_folds: int = 1
    """Above 1, a model is the mean of this many, and its validation scores are out of fold."""
    precision: Precision = "float32"
    """`n_folds` and `precision` are what their settings came to, when the run was created."""
    min_rows: int = MIN_ROWS
    """The `least_category_rows` that its models were built with, which may be below the setting."""

    @property
    def objective(self) -> Objective:
        return Objective.of(self.data_schema.heads, self.settings)

    def objective_with(self, functions: Functions) -> Objective:
        """Return the objective, with the user's metric if that is among the functions given."""
        name = self.settings.code.metric
        return self.objective.using(functions.optional(name if name in functions.sources else None))


class Result(Record):
    """How one model scores on one split."""

    value: float | None
    metrics: Metrics
    se: float | None = None
    """The standard error of `value`."""
    metrics_se: Metrics = Field(default_factory=dict)
    n_rows: int | None = None
    """How many rows were scored, if that is known."""
    errors_by_step: dict[str, list[float | None]] = Field(default_factory=dict)
    """For a forecast: each head's first metric, at each step ahead."""
    thresholds: dict[str, float] = Field(default_factory=dict)
    """By head, where a decision between two classes was not made at 0.5."""
    new_ids: dict[str, "Result"] = Field(default_factory=dict)
    """By column, the result if each row had an id that the model has not seen, where it differs."""

    @classmethod
    def of(cls, scores: Scores, objective: Objective) -> Self:
        return cls(
            value=_finite(objective.value(scores)),
            metrics={head: _each_finite(score.metrics) for head, score in scores.items()},
            se=_finite(objective.standard_error(scores)),
            metrics_se={head: _each_finite(x.standard_errors) for head, x in scores.items()},
            n_rows=max(score.n_rows for score in scores.values()) or None,
            errors_by_step={
                head: list(map(_finite, score.errors_by_step))
                for head, score in scores.items()
                if score.errors_by_step
            },
            thresholds={n: x.threshold for n, x in scores.items() if x.threshold is not None},
        )


def _each_finite(figures: dict[str, float]) -> dict[str, float | None]:
    return {name: _finite(figure) for name, figure in figures.items()}


def _finite(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None


class Seasonal(Record):
    """The results of forecasting a series by repeating its last `period` steps."""

    period: int
    validation: Result
    test: Result | None


def repetitions(
    last_value: dict[str, Result], seasonal: Seasonal | None, split: str
) -> dict[str, Result]:
    """Return a forecast's baselines on a split, by what they repeat."""
    found = {"last value": last_value.get(split), "last cycle": getattr(seasonal, split, None)}
    return {name: result for name, result in found.items() if result}


class Server(Record):
    """Where Optuna's database is, if not in the study's folder."""

    url: str
    """The address, without a password."""
    study_name: str


class RunRecord(Problem):
    """What the records of a study and of a long training both state about their data."""

    data: str
    """What `--data` last named, as an absolute path. Links are not resolved."""
    targets: list[str]
    """The target columns, if `data` is a table. It is then prepared into the run's folder."""
    table_digest: str | None
    """The hash of that table's file, if it is known."""
    fingerprint: dict[str, str]
    """The data set's fingerprint. It is empty with `--follow`."""


class StudyRecord(RunRecord):
    """What every trial of a study shares."""

    id: str = Field(default_factory=lambda: secrets.token_hex(4), pattern="^[0-9a-f]+$")
    server: Server | None = None
    search_space: SearchSpace
    budget: Budget
    plan: SchedulePlan
    evaluates_on_sample: bool
    """Whether a trial's evaluations score only the sample of the validation rows."""
    fits_in_memory: bool
    """Whether the training rows fit in memory. It is stored because it decides their order."""
    constant: dict[str, Result]
    """The result of a constant prediction on each split."""
    last_value: dict[str, Result]
    """For a forecast, the result of repeating the last value."""
    seasonal: Seasonal | None = None
    warnings: list[str]
    """The warnings about the data, from when the study was created."""
    has_rebuildable_statistics: bool = True
    """Whether inspecting the data again would give the statistics that its trials used."""

    def repetitions(self, split: str) -> dict[str, Result]:
        """Return a forecast's baselines on a split, by what they repeat."""
        return repetitions(self.last_value, self.seasonal, split)

    @property
    def strategy(self) -> Strategy:
        return Strategy(
            n_trials=self.settings.n_trials,
            initial_lengths=[trial.length for trial in self.search_space.initial_trials],
            screens=self.settings.prune,
            finalist_length=self.budget.finalist_length,
            max_length=max(self.plan.max_rows / self.budget.unit_rows, 1),
            max_stale_trials=self.settings.stop_after_stale_trials,
        )


class Predecessor(Record):
    """What a model takes from its study's, when it has no held-out rows of its own."""

    study: str
    thresholds: dict[str, float]
    residuals: dict[str, Residuals]


class Refit(Predecessor):
    """The trial that a refit repeats."""

    replay: Replay
    includes_test: bool = False


class Teacher(Predecessor):
    """The model that a student imitates."""

    weights: dict[str, float]
    """The weight of each trial, by its number."""
    lesson_rows: int
    """How many rows it labels at a time."""
    usual_parameters: int | None
    """How many weights the student aims for. None if the user has given it a limit."""
    is_student_sized: bool = False
    """Until then, the training's `params` are those of the largest student."""


class TrainingRecord(RunRecord):
    """What a long training trains, and on which data."""

    study_id: str | None
    """The study that `trial` is from, if that is known."""
    trial: int | None
    params: Params
    first_weights: str | None
    """The SavedModel whose weights it starts from."""
    first_weights_folds: int
    plan: SchedulePlan
    rows_per_export: int
    """The default number of rows between exports."""
    max_cached_rows: int
    has_validation: bool
    refit: Refit | None = None
    teacher: Teacher | None = None
    has_learnt_test: bool = False
    """Whether it learns the test rows, as a refit may, or its first weights have."""

    @property
    def predecessor(self) -> Predecessor | None:
        return self.refit or self.teacher


class Entry(Record):
    """What a trial is to do. That is all that is stored until it pauses or ends."""

    number: int
    params: Params
    role: Role
    length: float | None
    """The units that its whole course may take. With None, it pauses after its screening."""
    is_finalist: bool = False


class TrialRecord(Entry):
    """How a trial paused or ended, unless it failed."""

    seed: int
    stop: Annotated[Stop, Strict(False)]
    validation: Result
    """The scores of the exported model, which is from the best evaluation."""
    best_epoch: float
    epochs: float
    share_of_course: float = 1.0
    """How many of the rows that it was allowed it trained on."""
    seconds: float
    n_parameters: int
    latency_ms: float | None
    """The time of one request. None if the model was too large to build."""
    started: float
    ended: float
    """Both are a `time.time()`. For a resumed trial, `started` is shifted to skip the pause."""

    def excesses(self, settings: Settings) -> dict[str, float]:
        """Return the share by which the model is over each serving limit that is set."""
        excesses = settings.excesses(self.n_parameters, self.latency_ms or 0)
        return {limit: excess for limit, excess in excesses.items() if getattr(settings, limit)}


class FailureRecord(Entry):
    reason: str


class EnsembleRecord(Record):
    """A weighted mean of trials, and its scores."""

    weights: dict[str, float]
    """The weight of each trial, by its number. They add up to 1."""
    n_parameters: int
    n_rows: int
    """The number of validation rows on which it was chosen."""
    validation: Result
    best_alone: Result
    """The best trial on those same rows."""
    test: Result | None = None


class SuccessorRecord(Record):
    """The figures of a trial's latest refit, or of a study's latest student."""

    model: str
    n_parameters: int
    latency_ms: float | None
    test: Result | None


class Importance(Record):
    name: str
    importance: float
    """How much the error rises when this input is shuffled."""
    se: float | None


class Explanation(Record):
    """How much each input matters to a model, the most important first."""

    n_trials: int = 1
    """More than one, if the model is an ensemble."""
    split: str | None
    is_out_of_fold: bool
    n_rows: int
    objective: str
    value: float
    """The error that the importances add to."""
    inputs: list[Importance]
