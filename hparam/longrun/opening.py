"""Creates a long training, or checks that one can be resumed."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hparam.base import atomic
from hparam.base.errors import HparamError
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.locate import is_dataset
from hparam.data.manifest import MAIN_SPLITS
from hparam.exporting import formats
from hparam.exporting.card import CARD, Card
from hparam.exporting.publishing import versions_in
from hparam.longrun import refit
from hparam.longrun.choice import Choice, TrainRequest, choose
from hparam.longrun.first_weights import FirstWeights
from hparam.policy.schedule import SchedulePlan
from hparam.pools import devices
from hparam.pools.resources import Resources
from hparam.profiling.crosses import with_keys
from hparam.profiling.repeats import RepeatFinder
from hparam.runs import opening
from hparam.runs.data_changes import WatchedDataset, recoded, reopen
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from hparam.study.folders import StudyFolder, TrainingFolder
from hparam.study.records import TrainingRecord
from hparam.study.stored import StoredStudy

log = logging.getLogger(__name__)

_N_GENERATIONS = 10
_ROWS_PER_GENERATION = 5_000_000

Opened = tuple[TrainingRecord, WatchedDataset | None]
"""The record and the data. With `--follow` the data may change, so it is not watched."""


def create_training(folder: TrainingFolder, request: TrainRequest) -> Opened:
    """Choose the model, check the data, and write the training's record into `folder`."""
    if versions_in(folder.out):
        raise HparamError(f"{folder.out} already holds other exports. Give another --out.")

    choice = choose(request)
    settings = choice.settings
    origin = _obtain_data(folder, request, choice.study, settings)
    dataset = _open_when_ready(origin.dataset, settings)
    data = None if settings.train.follow else WatchedDataset(dataset, origin.dataset)
    learnt = MAIN_SPLITS if request.refit else ["training"]
    schema, statistics, least_rows = _schema_and_statistics(dataset, origin.data, choice, learnt)
    opening.require_heads(settings, schema)
    Objective.of(schema.heads, settings)
    functions = request.overrides.functions
    fitted = recoded(dataset, schema, origin.data)
    settings = opening.with_metric_direction(settings, functions, fitted, statistics)

    used = _with_unlearnt_validation(folder, choice, dataset, schema)
    training = used.splits["training"]
    plan = _plan(used, settings, statistics, request.overrides)
    resources = Resources.detect()
    record = TrainingRecord(
        data=str(origin.data.absolute()),
        targets=origin.targets,
        table_digest=origin.table_digest,
        fingerprint=data.fingerprint if data else {},
        study_id=choice.study.record.id if choice.study else None,
        trial=choice.trial,
        params=choice.params(schema, statistics, training.n_rows),
        first_weights=str(choice.weights) if choice.weights else None,
        first_weights_folds=choice.card.n_folds if choice.card else 1,
        settings=settings,
        plan=plan,
        rows_per_export=_default_rows_per_export(plan, settings),
        most_cached_rows=resources.most_cached_rows(training.stored_row_bytes),
        has_validation="validation" in used.splits,
        data_schema=schema,
        least_rows=least_rows,
    )
    record = devices.settled(record, statistics, resources)
    if request.refit:
        record = refit.as_refit(record, choice, dataset)
    elif choice.study and not ("validation" in dataset.splits or settings.train.follow):
        log.warning(
            f"{origin.data} has no validation split, so nothing will show if the model overfits. "
            f"To train on all of a study's rows, for as long as its trial needed, use --refit."
        )
    _check_export_settings(record)
    if settings.optimizer.compiler == "xla":  # It could not be changed once it is stored.
        devices.for_one_model(devices.suited(record, statistics), resources.n_cores)
    opening.save_new_run(folder, record, statistics, data)
    return record, data


def resume_training(folder: TrainingFolder, request: TrainRequest) -> Opened:
    """Refuse another model, other settings or other data. Appended rows are accepted."""
    stored = _with_its_table(folder, TrainingRecord.load(folder.record), request)
    record = opening.resumed_record(folder, stored, request)
    _require_same_model(folder, record, request)
    _check_export_settings(record)

    data = None
    if not record.settings.train.follow:
        if record.fingerprint:
            reopen(folder, record)  # Refuses data that lacks the earlier rows.
        path = folder.dataset_path(record)
        data = WatchedDataset(open_for_study(path, record.settings), path)
        recoded(data.dataset, record.data_schema, path)  # Refuses rows that do not fit the model.

    _rebuild_damaged_statistics(folder)
    record = record.model_copy(update={"fingerprint": data.fingerprint if data else {}})
    record.save(folder.record)
    return record, data


def _with_its_table(
    folder: TrainingFolder, stored: TrainingRecord, request: TrainRequest
) -> TrainingRecord:
    """Return the record, keeping `targets` only if the training uses its own prepared table."""
    is_dataset_named = request.data is not None and not request.data.is_file()
    if is_dataset_named and request.overrides.applied(stored.settings).train.follow:
        return stored.model_copy(update={"targets": [], "table_digest": None})

    # A record of format 1 names the prepared table as its data, and not the table itself.
    own = folder.prepared_table
    if not stored.targets and own.is_dir() and Path(stored.data).parts[-2:] == own.parts[-2:]:
        stored = stored.model_copy(update={"targets": list(stored.data_schema.heads)})
    if request.data and stored.targets and not stored.table_digest:
        log.warning(
            f"{folder} resumes with its own copy of its table, and cannot tell whether that is "
            f"{request.data}. If it is not, stop, and start another training with --out."
        )
    return stored


def _require_same_model(
    folder: TrainingFolder, record: TrainingRecord, request: TrainRequest
) -> None:
    """Refuse another trial, study or source of weights than the training began with.

    A study or an export may have newer models by now, so the weights are compared only by path.
    """

    def refusal(source: object, argument: str) -> HparamError:
        return HparamError(
            f"{folder} was not started from {source}. Leave out {argument}, {folder.START_ANOTHER}."
        )

    if request.refit and not record.refit:
        raise refusal("a refit", "--refit")
    if record.refit:
        refit.require_plain(request)
    if request.refit and (request.parent or len(StudyFolder.all()) == 1):
        study = StoredStudy.find(request.parent)
        wanted = study.trial(request.trial).number
        if (study.record.id, wanted) != (record.study_id, record.trial):
            raise HparamError(
                f"{folder} is the refit of another trial than {wanted} of {study.folder}. "
                "Give another --out."
            )
    if request.trial not in (None, record.trial):
        raise refusal(f"trial {request.trial}", "--trial")
    first_weights = Path(record.first_weights).resolve() if record.first_weights else Path()
    if request.weights and not first_weights.is_relative_to(request.weights.resolve()):
        raise refusal(request.weights, "--from")
    if request.parent and StudyFolder(request.parent).exists():
        named = StoredStudy.find(request.parent).record
        if record.trial is None or record.study_id not in (None, named.id):
            raise refusal(request.parent, "the study")


def _rebuild_damaged_statistics(folder: TrainingFolder) -> None:
    """Restore damaged statistics from a generation. New ones would change the inputs' scaling."""
    try:
        Statistics.load(folder.statistics)
    except HparamError:
        for version in versions_in(folder.out).values():
            with suppress(HparamError):
                card = Card.load(version / CARD)
                if card.members[0].params.category_encoding == "target" and card.statistics.crosses:
                    break  # A card lacks the keys of a target encoding.
                card.statistics.save(folder.statistics)
                log.warning(f"{folder.statistics} was missing or damaged, and is rebuilt.")
                return
        raise


def _obtain_data(
    folder: TrainingFolder, request: TrainRequest, study: StoredStudy | None, settings: Settings
) -> opening.Origin:
    """Obtain the data as a search does. With `--follow`, use a data set where it is."""
    if not settings.train.follow:
        return opening.obtain_data(folder, request, settings, study)

    data = request.data or (study and study.dataset_path)
    assert data
    if request.targets or (data.is_file() and not is_dataset(data)):
        raise HparamError(
            f"{data} is a table, and only a data set can be followed. Run hparam prepare on it, "
            "and add later rows with hparam prepare --append."
        )
    return opening.Origin(data, [], None, data)


def _open_when_ready(data: Path, settings: Settings) -> Dataset:
    """Open a data set. With `--follow`, wait until it can be opened or the time is up."""
    last_warning = ""
    end = time.monotonic() + (settings.time or math.inf)
    while True:
        try:
            return open_for_study(data.resolve() if data.is_symlink() else data, settings)
        except HparamError as error:
            if not settings.train.follow or time.monotonic() > end:
                raise
            if str(error) != last_warning:
                last_warning = str(error)
                log.warning(f"{error} Waiting for it.")
        time.sleep(0.5)


def _schema_and_statistics(
    dataset: Dataset, data: Path, choice: Choice, learnt: Sequence[str]
) -> tuple[Schema, Statistics, int]:
    """Return the schema and statistics: the card's if the data fits it, or else the data's own.

    Trained weights only work with the scaling and category codes that they were trained with.
    The number is their `least_rows`.
    """
    card, settings = choice.card, choice.settings
    if card:
        with suppress(HparamError):
            if card.data_schema.heads.keys() == dataset.schema.heads.keys():
                schema = card.data_schema.reweighted(settings.head_weights)
                statistics = _of_these_rows(card.statistics, recoded(dataset, schema, data))
                return _allowing_missing_targets(schema), statistics, card.least_rows
        log.warning(
            f"{data} is unlike the data that the weights were trained on, so it is rescaled."
        )

    is_open = "body" in choice.point or not choice.point  # An older trial keeps its plain body.
    inspection = opening.inspect_data(dataset, settings, is_open=is_open)
    for warning in inspection.warnings:
        log.warning(warning)
    dataset, statistics = opening.as_learnt(
        dataset, inspection.statistics, settings, learnt, is_open=is_open
    )
    return _allowing_missing_targets(dataset.schema), statistics, settings.least_category_rows


def _of_these_rows(statistics: Statistics, dataset: Dataset) -> Statistics:
    """Return a model's statistics with its scaling, but with the keys and sketches of new data."""
    statistics = with_keys(statistics, dataset)
    if dataset.schema.windows:
        return statistics
    repeats = RepeatFinder(dataset)
    for rows in dataset.splits["training"].blocks():
        repeats.add(rows)
    return statistics.model_copy(update={"sketches": repeats.sketches()})


def _with_unlearnt_validation(
    folder: TrainingFolder, choice: Choice, dataset: Dataset, schema: Schema
) -> Dataset:
    """Return the data as the training will split it, and save the rows that change splits."""
    exchange = None
    if choice.weights and choice.card:
        exchange = FirstWeights(choice.weights, choice.card, dataset, schema).exchange()
    if exchange is None:
        atomic.remove(folder.exchange)  # A start that was killed may have left one.
        return dataset

    exchange.save(folder.exchange)
    used = exchange.applied(recoded(dataset, schema, folder.out))
    if validation := used.splits.get("validation"):
        log.info(f"Validation is on {validation.n_rows:,} rows that the weights have not learnt.")
    else:
        log.warning(
            f"{choice.weights} has learnt every validation row, so this training has no "
            "validation, and nothing will show if it overfits."
        )
    return used


def _allowing_missing_targets(schema: Schema) -> Schema:
    """Return the schema with missing targets allowed, since rows added later may have some."""
    targets = {head.array for head in schema.heads.values()} - set(schema.inputs)
    changed = {name: schema.arrays[name].model_copy(update={"missing": True}) for name in targets}
    return schema.model_copy(update={"arrays": schema.arrays | changed})


def _plan(
    dataset: Dataset, settings: Settings, statistics: Statistics, given: Overrides
) -> SchedulePlan:
    """Return the schedule, with the defaults that differ from those of a trial."""
    changes: dict[str, object] = {}
    if "validation" not in dataset.splits and not given.gives("schedule", "detector"):
        changes["detector"] = "slope"
    # No cuts on plateaus: a run of set length decays its learning rate instead.
    if settings.sets_training_length and not given.gives("schedule", "max_cuts"):
        changes["max_cuts"] = 0

    training, validation = dataset.splits["training"], dataset.splits.get("validation")
    sizes = training.n_rows, validation.n_rows if validation else 0, training.row_values
    plan = SchedulePlan.fit(
        settings.schedule.model_copy(update=changes), *sizes, has_grid=statistics.has_grid
    )
    # Nothing is pruned, so no warm-up is needed before the first rung.
    return plan.model_copy(update={"first_rung_rows": plan.rows_per_evaluation})


def _default_rows_per_export(plan: SchedulePlan, settings: Settings) -> int:
    if settings.train.follow:
        return plan.rows_per_evaluation
    epochs = settings.train.epochs
    n_rows = epochs * plan.rows_per_epoch / _N_GENERATIONS if epochs else _ROWS_PER_GENERATION
    return plan.rows_per_evaluation * math.ceil(n_rows / plan.rows_per_evaluation)


def _check_export_settings(record: TrainingRecord) -> None:
    formats.named(record.settings.train.format).require_packages(to_write=True)
    if record.settings.train.only_if_better and not record.has_validation:
        raise HparamError(
            f"train.only_if_better needs a validation split of rows that the model has not "
            f"learnt, which {record.data} lacks. Add one, or leave that out."
        )
