"""Creates a study, or checks that one can be resumed. Every refusal comes before any trial."""

import logging
from dataclasses import replace

from hparam.base.errors import HparamError
from hparam.data import folds
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.manifest import MAIN_SPLITS
from hparam.data.split import Split
from hparam.policy.schedule import SchedulePlan
from hparam.policy.search_space import SearchSpace
from hparam.policy.workload import Workload
from hparam.pools import devices
from hparam.pools.resources import Resources
from hparam.profiling.crosses import find_crosses
from hparam.profiling.inspection import inspect_dataset
from hparam.runs import opening
from hparam.runs.data_changes import WatchedDataset, recoded, reopen
from hparam.runs.opening import Request
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.scoring.metrics import Scores, score_constant, score_last_value
from hparam.scoring.objective import Objective
from hparam.settings.settings import Settings
from hparam.space.parameters import Params
from hparam.space.sizes import FlatModel
from hparam.study.folders import StudyFolder
from hparam.study.records import Problem, Result, StudyRecord
from hparam.study.sample import Sample, choose_rows, load_rows, save_rows
from hparam.study.stored import StoredStudy

log = logging.getLogger(__name__)

_N_INHERITED_TRIALS = 3
_MIN_STEERING_ROWS = 4096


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

    Objective.of(dataset.schema.heads, settings)  # A wrong name is refused before the long check.
    inspection = opening.inspect_data(dataset, settings)
    statistics = inspection.statistics
    functions = request.overrides.functions
    settings = opening.with_metric_direction(settings, functions, dataset, statistics)
    objective = Problem(settings=settings, data_schema=dataset.schema).objective_with(functions)

    n_folds = _choose_folds(dataset, statistics, settings, resources)
    warnings = inspection.warnings_with_folds if n_folds > 1 else inspection.warnings
    for warning in warnings:
        log.warning(warning)

    learnt = MAIN_SPLITS if n_folds > 1 else ["training"]
    dataset, statistics = opening.as_learnt(dataset, statistics, settings, learnt)
    dataset = folds.pooled(dataset, n_folds)
    training, validation = dataset.splits["training"], dataset.splits["validation"]
    known = {} if objective.affects_scoring else dict(inspection.constant_scores)
    if n_folds > 1:
        known.pop("validation", None)
    constant_scores = {
        name: known.get(name) or score_constant(dataset.schema, statistics, x.blocks(), objective)
        for name, x in list(dataset.splits.items())[1:]
    }

    workload = _workload(dataset, statistics, settings, training.n_rows, n_folds)
    sample = dataset.validation_sample()
    is_sample_enough = sample.n_rows >= _MIN_STEERING_ROWS or bool(dataset.schema.windows)
    steers_by_sample = is_sample_enough and sample.n_rows < validation.n_rows
    plan = SchedulePlan.fit(
        settings.schedule,
        training.n_rows,
        (sample if steers_by_sample else validation).n_rows,
        training.row_values,
        has_grid=workload.has_grid,
        n_folds=n_folds,
        budget_rows=workload.budget_rows(validation.n_rows),
    )
    best_points = [x.params for x in parent.complete[:_N_INHERITED_TRIALS]] if parent else []
    record = StudyRecord(
        data=str(origin.data.absolute()),
        targets=origin.targets,
        table_digest=origin.table_digest,
        fingerprint=data.fingerprint,
        settings=settings,
        search_space=SearchSpace.fit(settings, workload, best_points),
        plan=plan,
        n_folds=n_folds,
        least_rows=settings.least_category_rows,
        steers_by_sample=steers_by_sample,
        fits_in_memory=training.n_rows <= resources.most_cached_rows(training.stored_row_bytes),
        data_schema=dataset.schema,
        constant=_constant_results(constant_scores, objective),
        last_value=_last_value_results(dataset, statistics, objective),
        warnings=warnings,
    )
    record = devices.settled(record, statistics, resources)
    _save_sample_and_probe(folder, dataset.schema, sample)
    opening.save_new_run(folder, record, statistics, data)
    return StoredStudy(folder, record), data


def resume_study(folder: StudyFolder, request: Request) -> tuple[StoredStudy, WatchedDataset]:
    """Refuse other data or settings than the study began with, and rebuild its damaged files."""
    study = StoredStudy.open(folder)
    record = opening.resumed_record(folder, study.record, request)
    data = reopen(folder, record, may_have_grown=False)
    _rebuild_damaged_files(study, recoded(data.dataset, record.data_schema, study.dataset_path))
    study.save_record(record)
    return study, data


def _choose_folds(
    dataset: Dataset, statistics: Statistics, settings: Settings, resources: Resources
) -> int:
    n_rows = folds.n_pooled_rows(dataset)
    if settings.folds == "auto":
        if not folds.may_pool_unasked(dataset) or settings.validate_on_larger:
            return 1
        workload = _workload(dataset, statistics, settings, n_rows, 1)
        n_folds = workload.folds_that_pay()
        if n_folds > 1 and _fit_the_limit(replace(workload, n_folds=n_folds), settings):
            return min(n_folds, folds.most_folds(dataset))
        return 1

    most_rows = resources.most_cached_rows(
        dataset.splits["training"].row_bytes * resources.n_workers
    )
    if settings.folds > 1 and n_rows > most_rows and not dataset.schema.windows:
        raise HparamError(
            f"folds is {settings.folds}, but each worker would hold all {n_rows:,} rows of "
            f"{dataset.source} in memory, where {most_rows:,} fit. Set folds=1."
        )
    return settings.folds


def _fit_the_limit(workload: Workload, settings: Settings) -> bool:
    """Return whether the default model is sure to be within `max_parameters` with these folds."""
    if not (settings.max_parameters and workload.is_table):
        return not settings.max_parameters
    point = SearchSpace.fit(settings, workload).initial_trials[0]
    model = FlatModel.of(
        workload.schema, workload.statistics, Params.at(point, settings.space.custom)
    )
    return workload.n_folds * model.n_parameters <= settings.max_parameters


def _workload(
    dataset: Dataset, statistics: Statistics, settings: Settings, n_rows: int, n_folds: int
) -> Workload:
    return Workload(
        schema=dataset.schema,
        statistics=statistics,
        n_rows=n_rows,
        n_folds=n_folds,
        is_built_in=not settings.code.model,
    )


def _constant_results(scores: dict[str, Scores], objective: Objective) -> dict[str, Result]:
    """Return a constant prediction's result on each split. Refuse an undefined objective."""
    results = {split: Result.of(x, objective) for split, x in scores.items()}
    if results["validation"].value is None:
        raise HparamError(
            f"The objective {objective.name} is undefined on the validation split, where the "
            "target never varies. Choose another objective, or another split."
        )
    return results


def _last_value_results(
    dataset: Dataset, statistics: Statistics, objective: Objective
) -> dict[str, Result]:
    held_out = list(dataset.splits.items())[1:] if dataset.schema.forecasts else []
    return {
        name: Result.of(
            score_last_value(dataset.schema, statistics, split.blocks(), objective), objective
        )
        for name, split in held_out
    }


def _save_sample_and_probe(folder: StudyFolder, schema: Schema, sample: Split) -> None:
    Sample.of(schema, sample.arrays).save(folder.sample)
    save_rows(choose_rows(schema, sample.arrays), folder.probe)


def _rebuild_damaged_files(study: StoredStudy, dataset: Dataset) -> None:
    folder = study.folder
    try:
        Statistics.load(folder.statistics)
    except HparamError:
        log.warning(f"{folder.statistics} is missing or damaged, so it is rebuilt.")
        record = study.record
        is_open = record.params_at(record.search_space.initial_trials[0]).body is not None
        inspection = inspect_dataset(dataset, record.settings.body, is_open=is_open)
        crosses = find_crosses(dataset, record.least_rows)
        inspection.statistics.model_copy(update={"crosses": crosses}).save(folder.statistics)
    try:
        Sample.load(folder.sample, study.record.data_schema)
        load_rows(folder.probe)
    except HparamError:
        log.warning(f"{folder.sample} or {folder.probe} is missing or damaged. Both are rebuilt.")
        sample = folds.pooled(dataset, study.record.n_folds).validation_sample()
        _save_sample_and_probe(folder, dataset.schema, sample)
