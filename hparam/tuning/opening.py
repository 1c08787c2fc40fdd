"""Creates a study, or checks that an existing one can go on. Every refusal comes before a trial."""

import hashlib
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hparam.core import probe
from hparam.core.agenda import Agenda
from hparam.core.errors import HparamError, listing
from hparam.core.objective import Objective
from hparam.core.overrides import Overrides
from hparam.core.sample import Sample
from hparam.core.schedule import Plan
from hparam.core.settings import Settings
from hparam.core.study_folder import StudyFolder
from hparam.core.study_records import Result, StudyRecord
from hparam.data.dataset import open_for_study, reopen
from hparam.data.survey import Survey, survey
from hparam.tuning.consistency import require_functions, require_heads, require_same_settings
from hparam.tuning.inheritance import Inheritance
from hparam.tuning.resources import Resources

log = logging.getLogger(__name__)

_START_ANOTHER = "or start another study with --study"


@dataclass(frozen=True, slots=True)
class Request:
    """What the user asked for this time. A study that exists supplies the rest."""

    data: Path | None
    targets: list[str]
    overrides: Overrides
    parent: StudyFolder | None = None
    """An earlier study, which supplies the rest to a new one."""


def create_study(folder: StudyFolder, request: Request, resources: Resources) -> StudyRecord:
    parent = Inheritance.read(request.parent) if request.parent else None
    settings = request.overrides.applied(parent.settings if parent else None)
    require_functions(settings, request.overrides, (request.parent or folder).path)

    origin = _obtain_data(folder, request, settings, parent)
    path = folder.prepared_table if origin.targets else origin.path
    dataset = open_for_study(path, settings)
    require_heads(settings, dataset.schema)
    if "validation" not in dataset.splits:
        raise HparamError(
            f"{dataset.source} has no validation split, by which a search chooses. "
            "Add [splits.validation], or prepare the data with one."
        )

    objective = Objective.choose(dataset.schema.heads, settings.objective)
    found = survey(dataset, settings.body)
    for warning in found.warnings:
        log.warning(warning)

    training, validation = dataset.splits["training"], dataset.splits["validation"]
    sizes = training.n_rows, validation.n_rows, training.row_values
    inherited = parent.best_points if parent else []
    record = StudyRecord(
        data=str(origin.path.absolute()),
        targets=origin.targets,
        table_digest=origin.digest,
        fingerprint=dataset.fingerprint(),
        settings=settings,
        agenda=Agenda.fit(settings, found.statistics, training.n_rows, inherited),
        plan=Plan.fit(settings.schedule, *sizes, has_grid=found.statistics.has_grid),
        fits_in_memory=training.n_rows <= resources.most_cached_rows(training.row_bytes),
        data_schema=dataset.schema,
        constant=_constant_results(found, objective),
    )
    found.statistics.save(folder.statistics)
    sample = dataset.validation_sample()
    Sample.of(dataset.schema, sample.arrays).save(folder.sample)
    probe.save_rows(probe.choose_rows(dataset.schema, sample.arrays), folder.probe)
    record.save(folder.record)
    return record


def resume_study(folder: StudyFolder, request: Request) -> StudyRecord:
    stored = StudyRecord.load(folder.record)
    settings = request.overrides.applied(stored.settings)
    require_same_settings(stored.settings, settings, folder.path, _START_ANOTHER)
    require_functions(settings, request.overrides, folder.path)
    if request.targets and request.targets != stored.targets:
        raise HparamError(
            f"{folder.path} was started for {listing(stored.data_schema.heads)}, not for --target "
            f"{listing(request.targets)}. Leave that out, {_START_ANOTHER}."
        )

    data = request.data or Path(stored.data)
    record = stored.model_copy(update={"settings": settings, "data": str(data.absolute())})
    # The study has its own copy of a table, so the table itself matters only if it is named.
    if stored.targets and request.data and _digest(request.data) != stored.table_digest:
        raise HparamError(
            f"{data} is not the table that {folder.path} was started on. Leave out --data to go "
            f"on with the study's own copy of that, {_START_ANOTHER}."
        )
    reopen(folder, record)
    if record != stored:
        record.save(folder.record)
    return record


def _constant_results(found: Survey, objective: Objective) -> dict[str, Result]:
    results = {split: Result.of(each, objective) for split, each in found.constant_scores.items()}
    if results["validation"].value is None:
        raise HparamError(
            f"The objective {objective.name} is undefined on the validation split, where the "
            "target never varies. Choose another objective, or another split."
        )
    return results


class _Origin(NamedTuple):
    path: Path
    targets: list[str]
    digest: str | None
    """Of a table, which is now prepared in the study folder."""


def _obtain_data(
    folder: StudyFolder, request: Request, settings: Settings, parent: Inheritance | None
) -> _Origin:
    old = parent.record if parent else None
    data = request.data or (Path(old.data) if old else None)
    if data is None:
        raise HparamError(f"There is no study at {folder.path} yet. Start it with --data.")
    targets = request.targets or (old.targets if old and not data.is_dir() else [])
    if not targets:
        return _Origin(data, [], None)

    is_as_before = old and (targets, settings.read, settings.prepare) == (
        old.targets,
        old.settings.read,
        old.settings.prepare,
    )
    if parent and is_as_before and request.data is None:  # The table itself may be gone.
        shutil.copytree(parent.folder.prepared_table, folder.prepared_table, dirs_exist_ok=True)
        return _Origin(data, targets, parent.record.table_digest)

    prepare_table(data, targets, settings, folder.prepared_table)
    return _Origin(data, targets, _digest(data))


def prepare_table(table: Path, targets: list[str], settings: Settings, out: Path) -> None:
    from hparam.data.preparing.prepare import Sources, prepare  # Only a table waits for pandas.

    if table.is_dir():
        raise HparamError(
            f"{table} is a folder. Omit --target if it is a data set, which names its own. "
            "Otherwise run hparam prepare on it first."
        )
    prepare(Sources([table]), out, targets, settings, force=True)


def _digest(table: Path) -> str:
    try:
        with table.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise HparamError(f"Cannot read {table}: {error.strerror}. Check the path.") from None
