"""Creates a long training's record, or checks that an existing one can go on."""

import logging
import math
import time
from contextlib import suppress
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.locate import is_dataset
from hparam.export import formats
from hparam.export.card import CARD, Card
from hparam.export.publishing import versions_in
from hparam.longrun.choice import Request, choose
from hparam.policy.schedule import SchedulePlan
from hparam.pools.resources import Resources
from hparam.review.study import Study, record_of
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.search import opening
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from hparam.study.consistency import require_heads
from hparam.study.data_changes import WatchedDataset, recoded, reopen
from hparam.study.folders import StudyFolder, TrainingFolder
from hparam.study.records import StudyRecord, TrainingRecord

log = logging.getLogger(__name__)

_N_GENERATIONS = 10
_ROWS_PER_GENERATION = 5_000_000

Opened = tuple[TrainingRecord, WatchedDataset | None]
"""Data that is followed may change, so it is not watched."""


def create_training(folder: TrainingFolder, request: Request) -> Opened:
    if versions_in(folder.out):
        raise HparamError(f"{folder.out} holds exports of something else. Give another --out.")

    choice = choose(request)
    settings = choice.settings
    origin = _obtain_data(folder, request, choice.study, settings)
    dataset = _open_when_there(origin.dataset, settings)
    watch = None if settings.train.follow else WatchedDataset(dataset, origin.dataset)
    schema, statistics = _coding(dataset, origin.data, settings, choice.card)
    require_heads(settings, schema)
    Objective.choose(schema.heads, settings.objective)

    training, has_validation = dataset.splits["training"], "validation" in dataset.splits
    plan = _plan(dataset, settings, statistics, request.overrides)
    record = TrainingRecord(
        data=str(origin.data.absolute()),
        targets=origin.targets,
        table_digest=origin.table_digest,
        fingerprint=watch.fingerprint if watch else {},
        study_id=record_of(choice.study).id if choice.study else None,
        trial=choice.trial,
        params=choice.params(statistics, training.n_rows),
        first_weights=str(choice.weights) if choice.weights else None,
        settings=settings,
        plan=plan,
        rows_per_export=_default_interval(plan, settings),
        most_cached_rows=Resources.detect().most_cached_rows(training.row_bytes),
        has_validation=has_validation,
        data_schema=schema,
    )
    _require_possible(record)
    statistics.save(folder.statistics)
    record.save(folder.record)
    return record, watch


def resume_training(folder: TrainingFolder, request: Request) -> Opened:
    stored = _with_its_table(folder, TrainingRecord.load(folder.record), request)
    record = opening.as_requested(folder, stored, _for_data(request))
    _require_same_model(folder, record, request)
    _require_possible(record)

    watch = None
    if not record.settings.train.follow:
        if record.fingerprint:
            reopen(folder, record)
        path = folder.dataset_path(record)
        watch = WatchedDataset(
            open_for_study(path, record.settings), path
        )  # With any rows appended since.
        recoded(watch.dataset, record.data_schema, path)

    _rebuild_damaged_statistics(folder)
    record = record.model_copy(update={"fingerprint": watch.fingerprint if watch else {}})
    record.save(folder.record)
    return record, watch


def _with_its_table(
    folder: TrainingFolder, stored: TrainingRecord, request: Request
) -> TrainingRecord:
    """Return the record with `targets` if, and only if, it goes on with its own prepared table."""
    is_table_named = request.data is not None and request.data.is_file()
    if (
        request.data
        and not is_table_named
        and request.overrides.applied(stored.settings).train.follow
    ):
        return stored.model_copy(update={"targets": [], "table_digest": None})

    # A record of format 1 names the prepared table as its data, and not the table itself.
    own = folder.prepared_table
    if not stored.targets and own.is_dir() and Path(stored.data).parts[-2:] == own.parts[-2:]:
        stored = stored.model_copy(update={"targets": list(stored.data_schema.heads)})
    if request.data and stored.targets and not stored.table_digest:
        log.warning(
            f"{folder} goes on with its own copy of its table, and cannot tell whether that is "
            f"{request.data}. If it is not, stop, and start another training with --out."
        )
    return stored


def _require_same_model(folder: TrainingFolder, record: TrainingRecord, request: Request) -> None:
    """A study or an export may have newer models by now, so only the place is compared."""

    def refusal(source: object, argument: str) -> HparamError:
        return HparamError(
            f"{folder} was not started from {source}. Leave out {argument}, {folder.START_ANOTHER}."
        )

    if request.trial not in (None, record.trial):
        raise refusal(f"trial {request.trial}", "--trial")
    first_weights = Path(record.first_weights).resolve() if record.first_weights else Path()
    if request.weights and not first_weights.is_relative_to(request.weights.resolve()):
        raise refusal(request.weights, "--from")
    if request.study and StudyFolder(request.study).exists():
        named = StudyRecord.load(StudyFolder(request.study).record)
        if record.trial is None or record.study_id not in (None, named.id):
            raise refusal(request.study, "the study")


def _rebuild_damaged_statistics(folder: TrainingFolder) -> None:
    """Scaling must stay as it was at first, so only a generation's copy can replace it."""
    try:
        Statistics.load(folder.statistics)
    except HparamError:
        for version in versions_in(folder.out).values():
            with suppress(HparamError):
                Card.load(version / CARD).statistics.save(folder.statistics)
                log.warning(f"{folder.statistics} was missing or damaged, and is rebuilt.")
                return
        raise


def _for_data(request: Request, study: Study | None = None) -> opening.Request:
    parent = StudyFolder(study.path) if study else None
    return opening.Request(request.data, request.targets, request.overrides, parent)


def _obtain_data(
    folder: TrainingFolder, request: Request, study: Study | None, settings: Settings
) -> opening.Origin:
    if not settings.train.follow:
        return opening.obtain_data(folder, _for_data(request, study), settings)

    data = request.data or (study and StudyFolder(study.path).dataset_path(record_of(study)))
    assert data
    if request.targets or (data.is_file() and not is_dataset(data)):
        raise HparamError(
            f"{data} is a table, and only a data set can be followed. Run hparam prepare on it, "
            "and add later rows with hparam prepare --append."
        )
    return opening.Origin(data, [], None, data)


def _open_when_there(data: Path, settings: Settings) -> Dataset:
    said, end = "", time.monotonic() + (settings.time or math.inf)
    while True:
        try:
            return open_for_study(data.resolve() if data.is_symlink() else data, settings)
        except HparamError as error:
            if not settings.train.follow or time.monotonic() > end:
                raise
            if str(error) != said:
                said = str(error)
                log.warning(f"{error} Waiting for it.")
        time.sleep(0.5)


def _coding(
    dataset: Dataset, data: Path, settings: Settings, card: Card | None
) -> tuple[Schema, Statistics]:
    """Weights keep their meaning only with the scaling and the codes of their training."""
    if card:
        try:
            if card.data_schema.heads.keys() == dataset.schema.heads.keys():
                schema = card.data_schema.reweighted(settings.head_weights)
                recoded(dataset, schema, data)
                return _allowing_gaps(schema), card.statistics
        except HparamError:
            pass
        log.warning(
            f"{data} is unlike the data that the weights learnt from, so it is scaled anew."
        )

    found = opening.inspect_and_warn(dataset, settings)
    return _allowing_gaps(dataset.schema), found.statistics


def _allowing_gaps(schema: Schema) -> Schema:
    """Later rows may lack a target, though the first had them all."""
    targets = {head.array for head in schema.heads.values()} - set(schema.inputs)
    gapped = {name: schema.arrays[name].model_copy(update={"missing": True}) for name in targets}
    return schema.model_copy(update={"arrays": schema.arrays | gapped})


def _plan(
    dataset: Dataset, settings: Settings, statistics: Statistics, given: Overrides
) -> SchedulePlan:
    changes: dict[str, object] = {}
    if "validation" not in dataset.splits and not given.gives("schedule", "detector"):
        changes["detector"] = "slope"
    # A run of a set length lowers its rate towards its end, and an endless one never should.
    if settings.sets_training_length and not given.gives("schedule", "max_cuts"):
        changes["max_cuts"] = 0

    training, validation = dataset.splits["training"], dataset.splits.get("validation")
    sizes = training.n_rows, validation.n_rows if validation else 0, training.row_values
    plan = SchedulePlan.fit(
        settings.schedule.model_copy(update=changes), *sizes, has_grid=statistics.has_grid
    )
    return plan.model_copy(update={"first_rung_rows": plan.rows_per_evaluation})  # None is pruned.


def _default_interval(plan: SchedulePlan, settings: Settings) -> int:
    if settings.train.follow:
        return plan.rows_per_evaluation
    epochs = settings.train.epochs
    n_rows = epochs * plan.rows_per_epoch / _N_GENERATIONS if epochs else _ROWS_PER_GENERATION
    return plan.rows_per_evaluation * math.ceil(n_rows / plan.rows_per_evaluation)


def _require_possible(record: TrainingRecord) -> None:
    formats.named(record.settings.train.format).require_packages(to_write=True)
    if record.settings.train.only_if_better and not record.has_validation:
        raise HparamError(
            f"train.only_if_better needs a validation split, which {record.data} lacks. "
            "Add one, or leave that out."
        )
