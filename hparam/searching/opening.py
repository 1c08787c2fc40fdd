"""Creates a study, or checks that one can be resumed. Every refusal comes before any trial."""

import logging

from hparam.base.errors import HparamError
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.inspection import Inspection, inspect_dataset
from hparam.policy.schedule import SchedulePlan
from hparam.policy.search_space import SearchSpace
from hparam.pools.resources import Resources
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.study import opening
from hparam.study.data_changes import WatchedDataset, reopen
from hparam.study.folders import StudyFolder
from hparam.study.opening import Request
from hparam.study.records import Result, StudyRecord
from hparam.study.sample import Sample, choose_rows, load_rows, save_rows
from hparam.study.stored import StoredStudy

log = logging.getLogger(__name__)

_N_INHERITED_TRIALS = 3


def create_study(
    folder: StudyFolder, request: Request, resources: Resources
) -> tuple[StoredStudy, WatchedDataset]:
    """Check the data, decide what all trials share, and write it into `folder`."""
    parent = StoredStudy.find(request.parent) if request.parent else None
    # What the parent enqueued has been tried, and is among its best trials if it was good.
    inherited = parent.record.settings.model_copy(update={"enqueue": []}) if parent else None
    settings = request.overrides.applied(inherited)
    opening.require_functions(settings, request.overrides, parent.folder if parent else folder)

    origin = opening.obtain_data(folder, request, settings, parent)
    dataset = open_for_study(origin.dataset, settings)
    data = WatchedDataset(dataset, origin.dataset)
    opening.require_heads(settings, dataset.schema)
    if "validation" not in dataset.splits:
        raise HparamError(
            f"{dataset.source} has no validation split, which a search needs to compare trials. "
            "Add [splits.validation], or prepare the data with one."
        )

    objective = Objective.choose(dataset.schema.heads, settings.objective)
    inspection = opening.inspect_and_warn(dataset, settings)
    statistics = inspection.statistics

    training, validation = dataset.splits["training"], dataset.splits["validation"]
    sizes = training.n_rows, validation.n_rows, training.row_values
    best_points = [x.params for x in parent.complete[:_N_INHERITED_TRIALS]] if parent else []
    record = StudyRecord(
        data=str(origin.data.absolute()),
        targets=origin.targets,
        table_digest=origin.table_digest,
        fingerprint=data.fingerprint,
        settings=settings,
        search_space=SearchSpace.fit(settings, statistics, training.n_rows, best_points),
        plan=SchedulePlan.fit(settings.schedule, *sizes, has_grid=statistics.has_grid),
        fits_in_memory=training.n_rows <= resources.most_cached_rows(training.row_bytes),
        data_schema=dataset.schema,
        constant=_constant_results(inspection, objective),
        warnings=inspection.warnings,
    )
    _save_sample_and_probe(folder, dataset)
    opening.save_new_run(folder, record, statistics, data)
    return StoredStudy(folder, record), data


def resume_study(folder: StudyFolder, request: Request) -> tuple[StoredStudy, WatchedDataset]:
    """Refuse other data or settings than the study began with, and rebuild its damaged files."""
    study = StoredStudy.open(folder)
    record = opening.resumed_record(folder, study.record, request)
    data = reopen(folder, record, may_have_grown=False)
    _rebuild_damaged_files(study, data.dataset)
    study.save_record(record)
    return study, data


def _constant_results(inspection: Inspection, objective: Objective) -> dict[str, Result]:
    """Return a constant prediction's result on each split. Refuse an undefined objective."""
    results = {split: Result.of(x, objective) for split, x in inspection.constant_scores.items()}
    if results["validation"].value is None:
        raise HparamError(
            f"The objective {objective.name} is undefined on the validation split, where the "
            "target never varies. Choose another objective, or another split."
        )
    return results


def _save_sample_and_probe(folder: StudyFolder, dataset: Dataset) -> None:
    rows = dataset.validation_sample().arrays
    Sample.of(dataset.schema, rows).save(folder.sample)
    save_rows(choose_rows(dataset.schema, rows), folder.probe)


def _rebuild_damaged_files(study: StoredStudy, dataset: Dataset) -> None:
    folder = study.folder
    try:
        Statistics.load(folder.statistics)
    except HparamError:
        log.warning(f"{folder.statistics} is missing or damaged, so it is rebuilt.")
        inspect_dataset(dataset, study.record.settings.body).statistics.save(folder.statistics)
    try:
        Sample.load(folder.sample, study.record.data_schema)
        load_rows(folder.probe)
    except HparamError:
        log.warning(f"{folder.sample} or {folder.probe} is missing or damaged. Both are rebuilt.")
        _save_sample_and_probe(folder, dataset)
