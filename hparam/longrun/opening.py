"""Creates a long training's record, or checks that an existing one can go on."""

import logging
import math
import time
from pathlib import Path

from hparam.core.errors import HparamError
from hparam.core.objective import Objective
from hparam.core.overrides import Overrides
from hparam.core.schedule import Plan
from hparam.core.schema import Schema
from hparam.core.settings import Settings
from hparam.core.statistics import Statistics
from hparam.core.study_folder import StudyFolder
from hparam.core.training_folder import TrainingFolder, TrainingRecord
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.following import recoded
from hparam.data.survey import survey
from hparam.longrun.choice import Request, choose
from hparam.review.study import Study, record_of
from hparam.serving import formats
from hparam.serving.card import Card
from hparam.serving.versions import versions_in
from hparam.tuning.consistency import require_functions, require_heads, require_same_settings
from hparam.tuning.opening import prepare_table
from hparam.tuning.resources import Resources

log = logging.getLogger(__name__)

_N_GENERATIONS = 10
_ROWS_PER_GENERATION = 5_000_000
_START_ANOTHER = "or start another training with --out"


def create_training(folder: TrainingFolder, request: Request) -> TrainingRecord:
    if versions_in(folder.out):
        raise HparamError(f"{folder.out} holds exports of something else. Give another --out.")

    choice = choose(request)
    settings = choice.settings
    data = _obtain_data(folder, request, choice.study, settings)
    dataset = _open_when_there(data, settings)
    schema, statistics = _coding(dataset, data, settings, choice.card)
    require_heads(settings, schema)
    Objective.choose(schema.heads, settings.objective)

    training, has_validation = dataset.splits["training"], "validation" in dataset.splits
    plan = _plan(dataset, settings, statistics, request.overrides)
    record = TrainingRecord(
        data=str(data.absolute()),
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
    return record


def resume_training(folder: TrainingFolder, request: Request) -> TrainingRecord:
    stored = TrainingRecord.load(folder.record)
    settings = request.overrides.applied(stored.settings)
    require_same_settings(stored.settings, settings, folder.out, _START_ANOTHER)
    require_functions(settings, request.overrides, folder.out)
    if request.trial not in (None, stored.trial):
        raise HparamError(
            f"{folder.out} was not started from trial {request.trial}. Leave out --trial, "
            f"{_START_ANOTHER}."
        )

    is_table = (
        request.data is not None and request.data.is_file() and folder.prepared_table.exists()
    )
    data = Path(stored.data) if is_table or request.data is None else request.data
    record = stored.model_copy(update={"settings": settings, "data": str(data.absolute())})
    _require_possible(record)
    if not settings.train.follow:
        recoded(open_for_study(data, settings), record.data_schema, data)
    record.save(folder.record)
    return record


def _obtain_data(
    folder: TrainingFolder, request: Request, study: Study | None, settings: Settings
) -> Path:
    if request.data is None:
        assert study
        return StudyFolder(study.path).dataset_path(record_of(study))

    inherited = record_of(study).targets if study and request.data.is_file() else []
    if not (targets := request.targets or inherited):
        return request.data
    if settings.train.follow:
        raise HparamError(
            f"{request.data} is a table, and only a data set can be followed. Run hparam prepare "
            "on it, and add later rows with hparam prepare --append."
        )
    prepare_table(request.data, targets, settings, folder.prepared_table)
    return folder.prepared_table


def _open_when_there(data: Path, settings: Settings) -> Dataset:
    said, end = "", time.monotonic() + (settings.time or math.inf)
    while True:
        try:
            return open_for_study(data.resolve() if data.is_symlink() else data, settings)
        except HparamError as error:
            if not settings.train.follow or time.monotonic() > end:
                raise
            if said != (said := str(error)):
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

    found = survey(dataset, settings.body)
    for warning in found.warnings:
        log.warning(warning)
    return _allowing_gaps(dataset.schema), found.statistics


def _allowing_gaps(schema: Schema) -> Schema:
    """Later rows may lack a target, though the first had them all."""
    targets = {head.array for head in schema.heads.values()} - set(schema.inputs)
    gapped = {name: schema.arrays[name].model_copy(update={"missing": True}) for name in targets}
    return schema.model_copy(update={"arrays": schema.arrays | gapped})


def _plan(dataset: Dataset, settings: Settings, statistics: Statistics, given: Overrides) -> Plan:
    changes: dict[str, object] = {}
    if "validation" not in dataset.splits and not given.gives("schedule", "detector"):
        changes["detector"] = "slope"
    # A run of a set length lowers its rate towards its end, and an endless one never should.
    if settings.sets_training_length and not given.gives("schedule", "max_cuts"):
        changes["max_cuts"] = 0

    training, validation = dataset.splits["training"], dataset.splits.get("validation")
    sizes = training.n_rows, validation.n_rows if validation else 0, training.row_values
    plan = Plan.fit(
        settings.schedule.model_copy(update=changes), *sizes, has_grid=statistics.has_grid
    )
    return plan.model_copy(update={"first_rung_rows": plan.rows_per_evaluation})  # None is pruned.


def _default_interval(plan: Plan, settings: Settings) -> int:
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
