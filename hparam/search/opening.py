"""Creates a study, or checks that an existing one can go on. Every refusal comes before a trial.

A long training obtains and checks its data through the same functions.
"""

import hashlib
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from hparam.base.errors import HparamError, listing
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.inspection import Inspection, inspect_dataset
from hparam.policy.schedule import SchedulePlan
from hparam.policy.search_space import SearchSpace
from hparam.pools.resources import Resources
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from hparam.settings.space import Point
from hparam.study.consistency import require_functions, require_heads, require_same_settings
from hparam.study.data_changes import RunFolder, WatchedDataset, reopen
from hparam.study.folders import StudyFolder
from hparam.study.records import Result, RunRecord, StudyRecord
from hparam.study.sample import Sample, choose_rows, load_rows, save_rows
from hparam.study.trials import ranked, read_trials

log = logging.getLogger(__name__)


AnyRunRecord = TypeVar("AnyRunRecord", bound=RunRecord)


_N_INHERITED_TRIALS = 3


@dataclass(frozen=True, slots=True)
class Request:
    """What the user asked for this time. A study that exists supplies the rest."""

    data: Path | None
    targets: list[str]
    overrides: Overrides
    parent: StudyFolder | None = None
    """An earlier study, which supplies the rest to a new one."""


class Origin(NamedTuple):
    """Where the data of a new study or training comes from."""

    data: Path
    targets: list[str]
    table_digest: str | None
    dataset: Path
    """`data`, unless that is a table, which is now prepared in the work's folder."""


def create_study(
    folder: StudyFolder, request: Request, resources: Resources
) -> tuple[StudyRecord, WatchedDataset]:
    parent = Inheritance.read(request.parent) if request.parent else None
    settings = request.overrides.applied(parent.settings if parent else None)
    require_functions(settings, request.overrides, request.parent or folder)

    origin = obtain_data(folder, request, settings)
    dataset = open_for_study(origin.dataset, settings)
    watch = WatchedDataset(dataset, origin.dataset)
    require_heads(settings, dataset.schema)
    if "validation" not in dataset.splits:
        raise HparamError(
            f"{dataset.source} has no validation split, by which a search chooses. "
            "Add [splits.validation], or prepare the data with one."
        )

    objective = Objective.choose(dataset.schema.heads, settings.objective)
    found = inspect_and_warn(dataset, settings)

    training, validation = dataset.splits["training"], dataset.splits["validation"]
    sizes = training.n_rows, validation.n_rows, training.row_values
    inherited = parent.best_points if parent else []
    record = StudyRecord(
        data=str(origin.data.absolute()),
        targets=origin.targets,
        table_digest=origin.table_digest,
        fingerprint=watch.fingerprint,
        settings=settings,
        search_space=SearchSpace.fit(settings, found.statistics, training.n_rows, inherited),
        plan=SchedulePlan.fit(settings.schedule, *sizes, has_grid=found.statistics.has_grid),
        fits_in_memory=training.n_rows <= resources.most_cached_rows(training.row_bytes),
        data_schema=dataset.schema,
        constant=_constant_results(found, objective),
        warnings=found.warnings,
    )
    found.statistics.save(folder.statistics)
    _save_samples(folder, dataset)
    watch.check()
    record.save(folder.record)
    return record, watch


def resume_study(folder: StudyFolder, request: Request) -> tuple[StudyRecord, WatchedDataset]:
    stored = StudyRecord.load(folder.record)
    record = as_requested(folder, stored, request)
    watch = reopen(folder, record, may_have_grown=False)
    _rebuild_damaged_files(folder, record, watch.dataset)
    if record != stored:
        record.save(folder.record)
    return record, watch


def _save_samples(folder: StudyFolder, dataset: Dataset) -> None:
    rows = dataset.validation_sample().arrays
    Sample.of(dataset.schema, rows).save(folder.sample)
    save_rows(choose_rows(dataset.schema, rows), folder.probe)


def _rebuild_damaged_files(folder: StudyFolder, record: StudyRecord, dataset: Dataset) -> None:
    try:
        Statistics.load(folder.statistics)
    except HparamError:
        log.warning(f"{folder.statistics} is missing or damaged, so it is rebuilt.")
        inspect_dataset(dataset, record.settings.body).statistics.save(folder.statistics)
    try:
        Sample.load(folder.sample, record.data_schema)
        load_rows(folder.probe)
    except HparamError:
        log.warning(f"{folder.sample} or {folder.probe} is missing or damaged. Both are rebuilt.")
        _save_samples(folder, dataset)


def _constant_results(found: Inspection, objective: Objective) -> dict[str, Result]:
    results = {split: Result.of(each, objective) for split, each in found.constant_scores.items()}
    if results["validation"].value is None:
        raise HparamError(
            f"The objective {objective.name} is undefined on the validation split, where the "
            "target never varies. Choose another objective, or another split."
        )
    return results


def inspect_and_warn(dataset: Dataset, settings: Settings) -> Inspection:
    """Check and summarise the data, and log its warnings."""
    found = inspect_dataset(dataset, settings.body)
    for warning in found.warnings:
        log.warning(warning)
    return found


def as_requested(folder: RunFolder, stored: AnyRunRecord, request: Request) -> AnyRunRecord:
    """Return the record to carry on with, or refuse other settings, targets or another table."""
    settings = request.overrides.applied(stored.settings)
    require_same_settings(stored.settings, settings, folder)
    require_functions(settings, request.overrides, folder)
    if request.targets and request.targets != stored.targets:
        raise HparamError(
            f"{folder} was started for {listing(stored.data_schema.heads)}, not for --target "
            f"{listing(request.targets)}. Leave that out, {folder.START_ANOTHER}."
        )

    # The work has its own copy of a table, so the table itself matters only if it is named.
    data = request.data or Path(stored.data)
    is_comparable = request.data and stored.table_digest
    if is_comparable and (data.is_dir() or digest_of(data) != stored.table_digest):
        raise HparamError(
            f"{data} is not the table that {folder} was started on. Leave out --data to go on "
            f"with its own copy of that, {folder.START_ANOTHER}."
        )
    return stored.model_copy(update={"settings": settings, "data": str(data.absolute())})


def obtain_data(folder: RunFolder, request: Request, settings: Settings) -> Origin:
    """Find the data that is named or inherited, and prepare it into the folder if it is a table."""
    old = StudyRecord.load(request.parent.record) if request.parent else None
    data = request.data or (Path(old.data) if old else None)
    if data is None:
        raise HparamError(f"There is no study at {folder} yet. Start it with --data.")
    inherits_targets = request.data is None or data.is_file()
    targets = request.targets or (old.targets if old and inherits_targets else [])
    if not targets:
        return Origin(data, [], None, data)

    reading = targets, settings.read, settings.prepare
    is_as_before = old and reading == (old.targets, old.settings.read, old.settings.prepare)
    if request.parent and old and is_as_before and request.data is None:  # The table may be gone.
        shutil.copytree(request.parent.prepared_table, folder.prepared_table, dirs_exist_ok=True)
        return Origin(data, targets, old.table_digest, folder.prepared_table)

    _prepare_table(data, targets, settings, folder.prepared_table)
    return Origin(data, targets, digest_of(data), folder.prepared_table)


def _prepare_table(table: Path, targets: list[str], settings: Settings, out: Path) -> None:
    from hparam.ingest.prepare.dataset import (
        Sources,
        prepare,  # Only a table waits for pandas.
    )

    if table.is_dir():
        raise HparamError(
            f"{table} is a folder. Omit --target if it is a data set, which names its own. "
            "Otherwise run hparam prepare on it first."
        )
    prepare(Sources([table]), out, targets, settings, force=True)


def digest_of(table: Path) -> str:
    try:
        with table.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise HparamError(f"Cannot read {table}: {error.strerror}. Check the path.") from None


@dataclass(frozen=True, slots=True)
class Inheritance:
    record: StudyRecord
    best_points: list[Point]

    @classmethod
    def read(cls, folder: StudyFolder) -> Self:
        record = StudyRecord.load(folder.record)
        trials = ranked(read_trials(folder), record.objective)
        points = [trial.params for trial in trials if trial.state == "complete"]
        return cls(record, points[:_N_INHERITED_TRIALS])

    @property
    def settings(self) -> Settings:
        """What the earlier study listed has been tried, and is among its best if it was good."""
        return self.record.settings.model_copy(update={"enqueue": []})
