"""Creates a long training: fits its data to any first weights, and plans its generations."""

import logging
import math
import time
from contextlib import suppress
from pathlib import Path

from hparam.base import atomic
from hparam.base.errors import HparamError, option
from hparam.base.records import Shape
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.locate import is_dataset
from hparam.exporting import formats
from hparam.exporting.card import Card
from hparam.exporting.locate import versions_in
from hparam.longrun.choice import Choice, TrainRequest, choose
from hparam.longrun.first_weights import FirstWeights
from hparam.longrun.refit import as_refit
from hparam.longrun.student import as_student
from hparam.policy.schedule import SchedulePlan
from hparam.policy.search_space import SearchSpace
from hparam.pools import devices
from hparam.pools.resources import Resources
from hparam.profiling.crosses import with_keys
from hparam.profiling.repeats import find_repeats, with_test_sketch
from hparam.runs.data_changes import WatchedDataset, has_split_of, recoded
from hparam.runs.describing import ModelData, as_learnt, inspect_data, require_fitting, workload_of
from hparam.runs.obtaining import Origin, obtain_data
from hparam.runs.recording import new_record, save_new_run
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from hparam.space.parameters import Params
from hparam.study.folders import TrainingFolder
from hparam.study.records import TrainingRecord

log = logging.getLogger(__name__)

_N_GENERATIONS = 10
_ROWS_PER_GENERATION = 5_000_000


def create_training(
    folder: TrainingFolder, request: TrainRequest
) -> tuple[TrainingRecord, WatchedDataset | None]:
    """Choose the model, check the data, and write the training's record into `folder`.

    With `--follow` the data may change, so it is not watched.
    """
    if versions_in(folder.out):
        raise HparamError(
            f"{folder.out} already holds other exports. Give another {option('out')}."
        )

    choice = choose(request)
    settings, watched = choice.settings, None
    if settings.train.include_test and not request.refit:
        raise HparamError(f"train.include_test is for a refit. Add {option('refit', True)}.")
    if settings.train.follow:
        origin = Origin(_followed_path(request, choice), [], None)
        stored = _open_when_ready(origin.data, settings)
    else:
        origin, watched = obtain_data(folder, request, settings, choice.study)
        stored = watched.dataset

    data = _model_data(stored, origin.data, choice, learns_validation=request.succeeds_study)
    schema = _allowing_missing_targets(data.dataset.schema)
    data = data._replace(dataset=recoded(stored, schema, origin.data))
    if learns_test := _learns_test(choice, stored):
        data = data._replace(statistics=with_test_sketch(data.statistics, data.dataset))
    run = new_record(origin, watched, data, settings, request.overrides.functions)

    dataset = _with_unlearnt_validation(folder, choice, stored, data.dataset)
    plan = _plan(settings, request.overrides, dataset, data.statistics)
    resources = Resources.detect()
    record = TrainingRecord(
        **dict(run),
        study_id=choice.study.record.id if choice.study else None,
        trial=choice.trial,
        params=_params(choice, dataset, data.statistics),
        first_weights=str(choice.weights) if choice.weights else None,
        first_weights_folds=choice.card.n_folds if choice.card else 1,
        plan=plan,
        rows_per_export=_default_rows_per_export(plan, settings),
        max_cached_rows=resources.max_cached_rows(dataset.splits["training"].stored_row_bytes),
        has_validation="validation" in dataset.splits,
        has_learnt_test=learns_test,
    )
    if request.distill:
        record = as_student(record, request, choice, data)
    record = devices.settled(record, data.statistics, resources)
    if request.refit:
        record = as_refit(record, choice, stored)
    is_blind = not ("validation" in stored.splits or settings.train.follow or record.predecessor)
    if choice.study and is_blind:
        log.warning(
            f"{origin.data} has no validation split, so nothing will show if the model overfits. "
            "To train on all of a study's rows, for as long as its trial needed, use "
            f"{option('refit', True)}."
        )
    check_export_settings(record)
    if settings.optimizer.compiler == "xla":  # It could not be changed once it is stored.
        devices.for_one_model(devices.suited(record, data.statistics), resources.n_cores)
    save_new_run(folder, record, data.statistics, watched)
    return record, watched


def check_export_settings(record: TrainingRecord) -> None:
    formats.require_writable(formats.named(record.settings.train.format))
    if record.predecessor:
        formats.require_writable(formats.named(record.settings.latency_format))
    if record.settings.train.only_if_better and not record.has_validation:
        raise HparamError(
            "train.only_if_better needs a validation split of rows that the model has not "
            f"learnt, which {record.data} lacks. Add one, or leave that out."
        )


def _learns_test(choice: Choice, dataset: Dataset) -> bool:
    card = choice.card
    if "test" not in dataset.splits:
        return False
    is_inherited = card and card.has_learnt_test and has_split_of(dataset, "test", card.fingerprint)
    return bool(choice.settings.train.include_test or is_inherited)


def _followed_path(request: TrainRequest, choice: Choice) -> Path:
    """Return the data set to follow. It is used where it is, and never copied."""
    path = request.data
    if path is None:
        assert choice.study
        path = choice.study.dataset_path
    if request.targets or (path.is_file() and not is_dataset(path)):
        raise HparamError(
            f"{path} is a table, and only a data set can be followed. Run hparam prepare on it, "
            "and add later rows with hparam prepare --append."
        )
    return path


def _open_when_ready(path: Path, settings: Settings) -> Dataset:
    """Wait until a data set can be opened, or the time is up."""
    last_warning = ""
    end = time.monotonic() + (settings.time or math.inf)
    while True:
        try:
            return open_for_study(path.resolve() if path.is_symlink() else path, settings)
        except HparamError as error:
            if time.monotonic() > end:
                raise
            if str(error) != last_warning:
                last_warning = str(error)
                log.warning(f"{error} Waiting for it.")
        time.sleep(0.5)


def _model_data(
    dataset: Dataset, path: Path, choice: Choice, *, learns_validation: bool
) -> ModelData:
    """Return the data as the first weights read it if it suits them, or else as a new model does.

    Trained weights only work with the scaling and category codes that they were trained with.
    """
    card, settings = choice.card, choice.settings
    if card:
        if data := _as_read_by(card, dataset, path, settings):
            require_fitting(settings, data.dataset.schema)
            return data
        log.warning(
            f"{path} is unlike the data that the weights were trained on, so it is rescaled."
        )

    inspection = inspect_data(dataset, settings, _with_bodies_to_keep(choice, dataset.schema))
    for warning in inspection.warnings:
        log.warning(warning)
    return as_learnt(dataset, inspection.statistics, settings, learns_validation=learns_validation)


def _with_bodies_to_keep(choice: Choice, schema: Schema) -> Statistics | None:
    """Return the earlier model's statistics, if only they tell its bodies, and they still fit."""
    source = choice.card or choice.study
    if source is None or "body" in choice.point:
        return None
    earlier = source if isinstance(source, Card) else source.record
    has_same_inputs = _input_shapes(earlier.data_schema) == _input_shapes(schema)
    if has_same_inputs and earlier.settings.body == choice.settings.body:
        return source.statistics
    return None


def _input_shapes(schema: Schema) -> dict[str, Shape]:
    return {name: schema.arrays[name].shape for name in schema.inputs}


def _as_read_by(card: Card, dataset: Dataset, path: Path, settings: Settings) -> ModelData | None:
    """Return the data with a model's schema and scaling, or None if it does not suit that model.

    The keys of a target encoding, and the sketches, are those of the new rows.
    """
    if card.data_schema.heads.keys() != dataset.schema.heads.keys():
        return None
    with suppress(HparamError):
        dataset = recoded(dataset, card.data_schema.reweighted(settings.head_weights), path)
        statistics = with_keys(card.statistics, dataset)
        if not dataset.schema.windows:
            sketches, _ = find_repeats(dataset)
            statistics = statistics.model_copy(update={"sketches": sketches})
        return ModelData(dataset, statistics, card.min_rows)
    return None


def _allowing_missing_targets(schema: Schema) -> Schema:
    """Return the schema with missing targets allowed, since rows added later may have some."""
    targets = {head.array for head in schema.heads.values()} - set(schema.inputs)
    changed = {name: schema.arrays[name].model_copy(update={"missing": True}) for name in targets}
    return schema.model_copy(update={"arrays": schema.arrays | changed})


def _with_unlearnt_validation(
    folder: TrainingFolder, choice: Choice, stored: Dataset, as_read: Dataset
) -> Dataset:
    """Return `as_read` as the training will split it, and save the rows that change splits."""
    exchange = None
    if choice.weights and choice.card:
        exchange = FirstWeights(choice.weights, choice.card, stored, as_read.schema).exchange()
    if exchange is None:
        atomic.remove(folder.exchange)  # A start that was killed may have left one.
        return as_read

    exchange.save(folder.exchange)
    dataset = exchange.applied(as_read)
    if validation := dataset.splits.get("validation"):
        log.info(f"Validation is on {validation.n_rows:,} rows that the weights have not learnt.")
    else:
        log.warning(
            f"{choice.weights} has learnt every validation row, so this training has no "
            "validation, and nothing will show if it overfits."
        )
    return dataset


def _plan(
    settings: Settings, given: Overrides, dataset: Dataset, statistics: Statistics
) -> SchedulePlan:
    """Return the schedule. Two of its defaults differ from a trial's."""
    training, validation = dataset.splits["training"], dataset.splits.get("validation")
    changes: dict[str, object] = {}
    if validation is None and not given.gives("schedule", "detector"):
        changes["detector"] = "slope"
    # No cuts on plateaus: a run of set length decays its learning rate instead.
    if settings.sets_training_length and not given.gives("schedule", "max_cuts"):
        changes["max_cuts"] = 0
    return SchedulePlan.fit(
        settings.schedule.model_copy(update=changes),
        training.n_rows,
        validation.n_rows if validation else 0,
        training.row_values,
        has_grid=statistics.kind == "grid",
    )


def _params(choice: Choice, dataset: Dataset, statistics: Statistics) -> Params:
    """Return the parameters: fixed by the settings, or else the trial's, or else the default's."""
    fixed = choice.settings.space.fixed()
    if not choice.point and (
        varied := [x for x in choice.settings.space.given() if x not in fixed]
    ):
        raise HparamError(
            f"space.{varied[0]} has several values, but hparam train trains one model. Give it "
            "one, or name a study to take it from."
        )
    workload = workload_of(dataset, statistics, choice.settings)
    point = choice.point or SearchSpace.fit(choice.settings, workload).default_point
    return Params.at(workload.in_effect(point | fixed))


def _default_rows_per_export(plan: SchedulePlan, settings: Settings) -> int:
    if settings.train.follow:
        return plan.rows_per_evaluation
    epochs = settings.train.epochs
    n_rows = epochs * plan.rows_per_epoch / _N_GENERATIONS if epochs else _ROWS_PER_GENERATION
    return plan.rows_per_evaluation * math.ceil(n_rows / plan.rows_per_evaluation)
