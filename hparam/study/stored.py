"""`StoredStudy`, through which every part of hparam reads a study, and its `Trial`s."""

import math
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from hparam.base.errors import HparamError
from hparam.base.messages import skipping_damage
from hparam.base.records import Record
from hparam.policy.schedule import Stop
from hparam.policy.search_space import Role
from hparam.policy.strategy import State
from hparam.schema.schema import Rows
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.settings.functions import Functions
from hparam.space.architecture import Family
from hparam.space.parameters import Params
from hparam.study.folders import StudyFolder, TrialFolder, by_number
from hparam.study.history import Row, read_history
from hparam.study.records import (
    EnsembleRecord,
    Entry,
    Explanation,
    FailureRecord,
    Metrics,
    Result,
    StudyRecord,
    SuccessorRecord,
    TrialRecord,
)
from hparam.study.sample import Predictions, Sample, load_predictions, load_rows

AnyRecord = TypeVar("AnyRecord", bound=Record)
_BEST_FIRST: tuple[State, ...] = ("complete", "paused", "pruned", "failed", "running")


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One trial of a study. Results are None if it is running, failed or over a serving limit."""

    number: int
    state: State
    role: Role
    """Why it was run."""
    is_finalist: bool = False
    """Whether it was given one of the search's long trainings."""
    value: float | None = None
    """The objective at its best evaluation on the validation split."""
    se: float | None = None
    """The standard error of `value`."""
    n_rows: int | None = None
    """How many validation rows `value` is from. A pruned trial may have been scored on fewer."""
    params: dict[str, Any]
    metrics: Metrics = field(default_factory=dict)
    """The metrics at that evaluation: by head, then by metric."""
    model: Path | None = None
    """The model at that evaluation, as a SavedModel."""
    reason: str | None = None
    """Why it ended."""
    epochs: float | None = None
    seconds: float | None = None
    n_parameters: int | None = None
    latency_ms: float | None = None
    """The time of one request to its SavedModel, on one thread."""

    @property
    def has_ended(self) -> bool:
        return self.state not in ("running", "paused")

    @property
    def label(self) -> str:
        """The short name of its model, such as `d3w64_relu`."""
        return Params.at(self.params).label


class StoredStudy:
    """A study on disk, which a search may be writing to meanwhile.

    `trials` is read on first use and then kept. Open the study again to see later ones.
    """

    def __init__(self, folder: StudyFolder, record: StudyRecord) -> None:
        self.path = folder.path.absolute()
        self.record = record
        self.objective = record.objective
        self._named_folder = folder

    @classmethod
    def open(cls, folder: StudyFolder) -> Self:
        return cls(folder, StudyRecord.load(folder.record))

    @classmethod
    def find(cls, path: Path | None) -> Self:
        """Open the study at `path`, or with no `path` the only one under `studies/`."""
        return cls.open(StudyFolder.find(path))

    def save_record(self, record: StudyRecord) -> None:
        """Replace the record, if it differs. The caller must hold the folder's lock."""
        if record != self.record:
            record.save(self.folder.record)
            self.record = record

    @property
    def folder(self) -> StudyFolder:
        """The folder as the user named it, or `path` once the current directory has changed."""
        is_same = self._named_folder.path.absolute() == self.path
        return self._named_folder if is_same else StudyFolder(self.path)

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def dataset_path(self) -> Path:
        return self.folder.dataset_path(self.record)

    def use(self, functions: Functions) -> None:
        """Give the objective the user's metric, if it needs that and the user has named it."""
        self.objective = self.record.objective_with(functions)

    # The trials.

    @cached_property
    def trials(self) -> list[Trial]:
        """Every trial, in the order of their numbers. The paths of their models are absolute."""
        folder = self.folder.absolute()
        trials = {}
        for number in by_number(folder.attempts):
            with suppress(HparamError):  # It has just ended, so the next loop finds it.
                trials[number] = as_trial(Entry.load(folder.entry(number)), folder)
        for number, path in by_number(folder.trials).items():
            with skipping_damage(f"Trial {number} is left out, until the search trains it again."):
                trials[number] = as_trial(read_ending(TrialFolder(path)), folder)
        return [trials[number] for number in sorted(trials)]

    @property
    def ranked(self) -> list[Trial]:
        """Complete, paused and pruned trials, each from best to worst, then the rest."""
        return ranked(self.trials, self.objective)

    @property
    def scored(self) -> list[Trial]:
        """The trials that have a value, ranked. A pruned one's value is from early in training."""
        return [trial for trial in self.ranked if trial.value is not None]

    @property
    def complete(self) -> list[Trial]:
        """The complete trials, from best to worst."""
        return [trial for trial in self.ranked if trial.state == "complete"]

    @property
    def best(self) -> Trial | None:
        return best_of(self.trials, self.objective)

    def trial(self, number: int | None) -> Trial:
        """Return the trial with that number, or with None the best. Refuse if there is none."""
        if number is None:
            if self.best is None:
                raise HparamError(f"{self.folder} has no complete trial yet. Resume its search.")
            return self.best

        for trial in self.trials:
            if trial.number == number:
                return trial
        raise HparamError(f"{self.folder} has no trial {number}. See its trials with hparam show.")

    def trained_trial(self, number: int | None) -> Trial:
        """Return the same as `trial`, but refuse a trial that has no model."""
        trial = self.trial(number)
        if trial.model is None:
            is_over_limit = bool(trial.n_parameters)
            cause = f"it is over {trial.reason}" if is_over_limit else f"its state is {trial.state}"
            raise HparamError(
                f"Trial {number} of {self.folder} has no model: {cause}. "
                "Choose a trial with a score."
            )
        return trial

    def files(self, trial: Trial) -> TrialFolder:
        """Return the folder of a trial that has a model."""
        assert trial.model
        return TrialFolder(trial.model.parent)

    def trial_record(self, trial: Trial) -> TrialRecord:
        """Return the whole record of a trial that has a model."""
        return TrialRecord.load(self.files(trial).record)

    # Files that a search derives from the data. If one is damaged, the error gives the cure.

    @property
    def family(self) -> Family:
        schema, is_built_in = self.record.data_schema, not self.record.settings.code.model
        return Family(schema=schema, statistics=self.statistics, is_built_in=is_built_in)

    @cached_property
    def statistics(self) -> Statistics:
        with self._with_cure(is_rebuildable=self.record.has_rebuildable_statistics):
            return Statistics.load(self.folder.statistics)

    @cached_property
    def sample(self) -> Sample:
        """The targets of the validation rows on which trials are compared and combined."""
        with self._with_cure():
            return Sample.load(self.folder.sample, self.record.data_schema)

    @cached_property
    def probe(self) -> Rows:
        """The inputs of the few validation rows on which exports are checked."""
        with self._with_cure():
            return load_rows(self.folder.probe)

    @cached_property
    def clues(self) -> Rows:
        """For each row of `sample`, what may tell how hard it is. A study need not have any."""
        with self._with_cure():
            return load_rows(self.folder.clues) if self.folder.clues.exists() else {}

    def predictions(self, trial: Trial, dtype: DTypeLike = np.float64) -> Predictions:
        """Return a trial's predictions for `sample`."""
        with self._with_cure():
            return load_predictions(self.files(trial).predictions, dtype)

    @contextmanager
    def _with_cure(self, *, is_rebuildable: bool = True) -> Iterator[None]:
        try:
            yield
        except HparamError as error:
            folder = shlex.quote(str(self.folder))
            cure = f"Or rebuild it with hparam search --study {folder}."
            if not is_rebuildable:
                cure = (
                    "It cannot be rebuilt, as the data would be scaled otherwise than for the "
                    f"trials. Without a copy, run hparam search --from {folder} --study NEW."
                )
            raise HparamError(f"{error} {cure}") from None

    # Files that are written once trials have ended. Each is None if it is absent or damaged.

    @property
    def rows_trained(self) -> int:
        epochs = sum(trial.epochs or 0 for trial in self.trials)
        return round(epochs * self.record.plan.rows_per_epoch)

    def test_result(self, trial: Trial) -> Result | None:
        return _load_optional(Result, self.files(trial).test_result)

    def refit(self, trial: Trial) -> SuccessorRecord | None:
        cure = "hparam train --refit writes it"
        return _load_optional(SuccessorRecord, self.files(trial).refit, cure)

    def student(self) -> SuccessorRecord | None:
        cure = "hparam train --distill writes it"
        return _load_optional(SuccessorRecord, self.folder.student, cure)

    def explanation(self, trial: Trial) -> Explanation | None:
        cure = "hparam explain writes it"
        return _load_optional(Explanation, self.files(trial).explanation, cure)

    def ensemble(self) -> EnsembleRecord | None:
        return _load_optional(EnsembleRecord, self.folder.ensemble)


def as_trial(record: Entry, folder: StudyFolder) -> Trial:
    """Return the `Trial` for the record of a running, failed, paused or finished trial."""
    trial = Trial(
        number=record.number,
        state="running",
        role=record.role,
        is_finalist=record.is_finalist,
        params=record.params.point,
    )
    if isinstance(record, FailureRecord):
        return replace(trial, state="failed", reason=record.reason)
    if not isinstance(record, TrialRecord):
        return trial

    costs = record.model_dump(include={"epochs", "seconds", "n_parameters", "latency_ms"})
    trial = replace(trial, state=_state_after(record.stop), reason=record.stop.value, **costs)
    if record.stop.is_over_limit:
        return trial
    model = folder.trial(record.number, record.params).model
    figures = record.validation.model_dump(include={"value", "se", "n_rows", "metrics"})
    return replace(trial, model=model, **figures)


def _state_after(stop: Stop) -> State:
    if stop == Stop.PAUSED:
        return "paused"
    # A disqualified trial counts as pruned, so it is never the best.
    return "pruned" if stop == Stop.PRUNED or stop.disqualifies else "complete"


def read_ending(folder: TrialFolder) -> TrialRecord | FailureRecord:
    """Return the record of how a trial ended."""
    if folder.failure.is_file():
        return FailureRecord.load(folder.failure)
    return TrialRecord.load(folder.record)


def history_of(folder: TrialFolder) -> list[Row]:
    """Return a trained trial's evaluations. If their file is damaged, warn and return none."""
    with skipping_damage("That trial's history is left out."):
        return read_history(folder.history)
    return []


def screening_of(history: list[Row], record: StudyRecord) -> Row | None:
    """Return a history's `value` and `rows_seen` after a screening's worth of training.

    The value is the best until then. A costly model, or one short of time, has seen fewer rows.
    """
    early = [row for row in history if row["rows_seen"] <= record.budget.screening_rows]
    values = [row["value"] for row in early if math.isfinite(row["value"])]
    if not values:
        return None
    best = max(values) if record.objective.maximize else min(values)
    return {"value": best, "rows_seen": early[-1]["rows_seen"]}


def ranked(trials: Iterable[Trial], objective: Objective) -> list[Trial]:
    """Sort trials: complete, paused and pruned ones, each from best to worst, then the rest."""
    sign = -1 if objective.maximize else 1

    def rank(trial: Trial) -> tuple[int, float, int]:
        loss = math.inf if trial.value is None else sign * trial.value
        return _BEST_FIRST.index(trial.state), loss, trial.number

    return sorted(trials, key=rank)


def best_of(trials: Iterable[Trial], objective: Objective) -> Trial | None:
    """Return the best complete trial, or until there is one the best paused one.

    The earliest wins a tie.
    """
    return next((x for x in ranked(trials, objective) if x.state in ("complete", "paused")), None)


def _load_optional(
    kind: type[AnyRecord], path: Path, cure: str = "the search rebuilds it when it next ends"
) -> AnyRecord | None:
    with skipping_damage(f"It is left out, and {cure}."):
        return kind.load(path) if path.exists() else None
    return None
