"""Creates a study: chooses its folds, and scores its baselines. Every refusal is before a trial."""

import logging
from dataclasses import replace

from hparam.base.errors import HparamError
from hparam.data import folds
from hparam.data.dataset import Dataset
from hparam.data.joined import joined_split, with_validation_joined
from hparam.data.split import Split
from hparam.exporting import formats
from hparam.exporting.clues import stored_clues
from hparam.policy.budget import Budget
from hparam.policy.schedule import SchedulePlan, Stop
from hparam.policy.search_space import InitialTrial, SearchSpace, without_effect
from hparam.policy.workload import Workload
from hparam.pools import devices
from hparam.pools.resources import Resources
from hparam.runs.data_changes import WatchedDataset
from hparam.runs.describing import as_learnt, inspect_data, workload_of
from hparam.runs.obtaining import obtain_data
from hparam.runs.recording import new_record, save_new_run
from hparam.runs.request import Request, require_functions
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.scoring.baselines import find_period, score_baseline
from hparam.scoring.objective import Objective
from hparam.scoring.scores import Scores
from hparam.settings.settings import Settings
from hparam.space.sizes import FlatModel
from hparam.study.folders import StudyFolder
from hparam.study.records import Result, Seasonal, StudyRecord
from hparam.study.sample import Sample, choose_rows, save_rows
from hparam.study.stored import StoredStudy, Trial

log = logging.getLogger(__name__)

_CYCLE_ROWS, _CYCLE_VALUES = 256, 2**20
_N_INHERITED_TRIALS = 3
_MIN_SAMPLE_ROWS = 4096  # For evaluations to score a sample, in place of the validation split.


def create_study(
    folder: StudyFolder, request: Request, resources: Resources
) -> tuple[StoredStudy, WatchedDataset]:
    """Check the data, decide what all trials share, and write it into `folder`."""
    parent = StoredStudy.find(request.parent) if request.parent else None
    inherited_settings, inherited_trials = None, []
    if parent:  # What it enqueued has been tried, and is among its best trials if it was good.
        inherited_settings = parent.record.settings.model_copy(update={"enqueue": []})
        inherited_trials = [_inherited(parent, x) for x in parent.complete[:_N_INHERITED_TRIALS]]
    settings, functions = request.overrides.applied(inherited_settings), request.overrides.functions
    require_functions(settings, request.overrides, parent.folder if parent else folder)
    formats.require_writable(formats.named(settings.latency_format))

    origin, watched = obtain_data(folder, request, settings, parent)
    if "validation" not in watched.dataset.splits:
        raise HparamError(
            f"{watched.dataset.source} has no validation split, which a search needs to compare "
            "trials. Add [splits.validation], or prepare the data with one."
        )

    inspection = inspect_data(watched.dataset, settings)
    n_folds = _choose_folds(watched.dataset, inspection.statistics, settings, resources)
    warnings = inspection.warnings_with_folds if n_folds > 1 else inspection.warnings
    for warning in warnings:
        log.warning(warning)
    known_scores = dict(inspection.constant_scores)
    if n_folds > 1:
        del known_scores["validation"]  # That split now has the training rows too.

    data = as_learnt(
        watched.dataset, inspection.statistics, settings, learns_validation=n_folds > 1
    )
    run = new_record(origin, watched, data, settings, functions)
    dataset, statistics = folds.pooled(data.dataset, n_folds), data.statistics
    training, validation = dataset.splits["training"], dataset.splits["validation"]
    sample = dataset.validation_sample()
    is_sample_enough = sample.n_rows >= _MIN_SAMPLE_ROWS or bool(dataset.schema.windows)
    scored = sample if is_sample_enough else validation

    workload = workload_of(dataset, statistics, settings, n_folds)
    budget = Budget.fit(workload, settings)
    plan = SchedulePlan.fit(
        settings.schedule,
        training.n_rows,
        scored.n_rows,
        training.row_values,
        has_grid=statistics.kind == "grid",
        unit_rows=budget.unit_rows,
    )
    objective = run.objective_with(functions)
    record = StudyRecord(
        **dict(run.model_copy(update={"n_folds": n_folds})),
        search_space=SearchSpace.fit(settings, workload, inherited_trials),
        budget=budget,
        plan=plan,
        evaluates_on_sample=scored.n_rows < validation.n_rows,
        fits_in_memory=training.n_rows <= resources.max_cached_rows(training.stored_row_bytes),
        constant=_constant_results(dataset, statistics, objective, known_scores),
        last_value=_repeating_results(dataset, statistics, objective, period=1),
        seasonal=_seasonal(dataset, statistics, objective),
        warnings=warnings,
    )
    for name in without_effect(record.search_space.dimensions, workload):
        log.warning(f"space.{name} has no effect on these models, so no trial has it.")
    record = devices.settled(record, statistics, resources)
    save_sample_and_probe(folder, dataset.schema, sample)
    save_new_run(folder, record, statistics, watched)
    return StoredStudy(folder, record), watched


def _inherited(parent: StoredStudy, trial: Trial) -> InitialTrial:
    """Plan to train an earlier study's trial again, for as long as it trained there."""
    record = parent.trial_record(trial)
    length = record.length or 1.0
    if record.stop == Stop.TIME:
        length = max(length * record.share_of_course, 1.0)
    return InitialTrial(role="inherited", point=trial.params, length=length)


def save_sample_and_probe(folder: StudyFolder, schema: Schema, sample: Split) -> None:
    Sample.of(schema, sample.arrays).save(folder.sample)
    save_rows(choose_rows(schema, sample.arrays), folder.probe)
    if clues := stored_clues(sample.arrays, schema):
        save_rows(clues, folder.clues)


def _choose_folds(
    dataset: Dataset, statistics: Statistics, settings: Settings, resources: Resources
) -> int:
    if settings.folds != "auto":
        if settings.folds > 1 and not dataset.schema.windows:
            _require_memory_for_folds(dataset, settings.folds, resources)
        return settings.folds

    if not folds.may_pool_unasked(dataset) or settings.validate_on_larger:
        return 1
    pooled = workload_of(with_validation_joined(dataset), statistics, settings)
    n_folds = pooled.folds_that_pay()
    if n_folds == 1 or _may_exceed_max_parameters(replace(pooled, n_folds=n_folds), settings):
        return 1
    return min(n_folds, folds.max_folds(dataset))


def _require_memory_for_folds(dataset: Dataset, n_folds: int, resources: Resources) -> None:
    n_rows = joined_split(dataset).n_rows
    row_bytes = dataset.splits["training"].row_bytes
    max_rows = resources.max_cached_rows(row_bytes * resources.n_workers)
    if n_rows > max_rows:
        raise HparamError(
            f"folds is {n_folds}, but each worker would hold all {n_rows:,} rows of "
            f"{dataset.source} in memory, where {max_rows:,} fit. Set folds=1."
        )


def _may_exceed_max_parameters(workload: Workload, settings: Settings) -> bool:
    """Judge the default model with the workload's folds. Only a table's can be counted unbuilt."""
    limit = settings.max_parameters
    if limit is None:
        return False
    if not workload.is_stacked:
        return True
    model = FlatModel.of(workload.at(SearchSpace.fit(settings, workload).default_point))
    return workload.n_folds * model.n_parameters > limit


def _constant_results(
    dataset: Dataset, statistics: Statistics, objective: Objective, known: dict[str, Scores]
) -> dict[str, Result]:
    """Return a constant prediction's result on each held-out split. Refuse an undefined objective.

    `known` has the scores that the inspection found with no objective. They save a second pass.
    """
    results = {}
    for name, split in list(dataset.splits.items())[1:]:
        if name in known and not objective.affects_scoring:
            scores = known[name]
        else:
            scores = score_baseline(dataset.schema, statistics, split.blocks(), objective)
        results[name] = Result.of(scores, objective)

    if results["validation"].value is None:
        raise HparamError(
            f"The objective {objective.name} is undefined on the validation split, where the "
            "target never varies. Choose another objective, or another split."
        )
    return results


def _repeating_results(
    dataset: Dataset, statistics: Statistics, objective: Objective, period: int
) -> dict[str, Result]:
    """For a forecast, return the result of repeating the last steps, on each held-out split."""
    results, schema = {}, dataset.schema
    if schema.forecasts:
        for name, split in list(dataset.splits.items())[1:]:
            scores = score_baseline(schema, statistics, split.blocks(), objective, period=period)
            results[name] = Result.of(scores, objective)
    return results


def _seasonal(dataset: Dataset, statistics: Statistics, objective: Objective) -> Seasonal | None:
    """Score repeating the last cycle, if the training windows of a forecast show one."""
    if not dataset.schema.forecasts:
        return None
    training = dataset.splits["training"]
    n_rows = min(_CYCLE_ROWS, _CYCLE_VALUES // training.row_values)
    period = find_period(dataset.schema, training.sample(n_rows))
    if period is None:
        return None
    results = _repeating_results(dataset, statistics, objective, period)
    return Seasonal(period=period, validation=results["validation"], test=results.get("test"))
