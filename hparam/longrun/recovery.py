"""Checks that a long training can be resumed, and restores its statistics if they are damaged."""

import logging
from contextlib import suppress
from pathlib import Path

from hparam.base.errors import HparamError, option
from hparam.data.dataset import open_for_study
from hparam.exporting.card import CARD, Card
from hparam.exporting.locate import FoundModel, versions_in
from hparam.longrun import successors
from hparam.longrun.choice import TrainRequest
from hparam.longrun.new_training import check_export_settings
from hparam.runs.data_changes import WatchedDataset, recoded, reopen
from hparam.runs.resuming import resumed_record
from hparam.schema.statistics import Statistics
from hparam.study.folders import StudyFolder, TrainingFolder
from hparam.study.records import TrainingRecord
from hparam.study.stored import StoredStudy

log = logging.getLogger(__name__)


def resume_training(
    folder: TrainingFolder, request: TrainRequest
) -> tuple[TrainingRecord, WatchedDataset | None]:
    """Refuse another model, other settings or other data. Appended rows are accepted."""
    stored = _with_named_data(folder, TrainingRecord.load(folder.record), request)
    record = resumed_record(folder, stored, request)
    _require_same_model(folder, record, request)
    check_export_settings(record)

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


def _with_named_data(
    folder: TrainingFolder, stored: TrainingRecord, request: TrainRequest
) -> TrainingRecord:
    """Return the record without its table, if a data set is now named for it to follow."""
    is_dataset_named = request.data is not None and not request.data.is_file()
    if is_dataset_named and request.overrides.applied(stored.settings).train.follow:
        return stored.model_copy(update={"targets": [], "table_digest": None})

    if request.data and stored.targets and not stored.table_digest:
        log.warning(
            f"{folder} resumes with its own copy of its table, and cannot tell whether that is "
            f"{request.data}. If it is not, stop, and start another training with {option('out')}."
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
            f"{folder} was not started from {source}. Leave out {argument}, {folder.start_another}."
        )

    if request.refit and not record.refit:
        raise refusal("a refit", option("refit", True))
    includes_test = bool(record.refit and record.refit.includes_test)
    if record.settings.train.include_test != includes_test:
        raise HparamError(
            f"{folder} was started with another train.include_test. Give another {option('out')}."
        )
    if request.distill and not record.teacher:
        raise refusal("a teacher", option("distill", True))
    if record.predecessor:
        successors.require_plain(request, is_student=bool(record.teacher))
    if request.succeeds_study and (request.parent or len(StudyFolder.all()) == 1):
        _require_same_predecessor(folder, record, request)
    if request.trial not in (None, record.trial):
        raise refusal(f"trial {request.trial}", option("trial"))
    first_weights = Path(record.first_weights).resolve() if record.first_weights else Path()
    if request.weights and not first_weights.is_relative_to(request.weights.resolve()):
        raise refusal(request.weights, option("from_model"))
    if request.parent and StudyFolder(request.parent).exists():
        named = StoredStudy.find(request.parent).record
        if record.trial is None or record.study_id not in (None, named.id):
            raise refusal(request.parent, "the study")


def _require_same_predecessor(
    folder: TrainingFolder, record: TrainingRecord, request: TrainRequest
) -> None:
    """Refuse to resume a refit or a student, if its study has found another model since."""
    study = StoredStudy.find(request.parent)
    if record.teacher:
        wanted = request.find_teacher(study)
        is_same, other = wanted.weights == record.teacher.weights, "student of another model"
    else:
        wanted = FoundModel.of_trial(study, request.trial)
        is_same, other = wanted.trial == record.trial, "refit of another trial"
    if not (is_same and study.record.id == record.study_id):
        raise HparamError(
            f"{folder} is the {other} than {wanted.name}. Give another {option('out')}."
        )


def _rebuild_damaged_statistics(folder: TrainingFolder) -> None:
    """Restore damaged statistics from a generation. New ones would change the inputs' scaling."""
    try:
        Statistics.load(folder.statistics)
    except HparamError:
        for version in versions_in(folder.out):
            with suppress(HparamError):
                card = Card.load(version / CARD)
                if card.members[0].params.category_encoding == "target" and card.statistics.crosses:
                    break  # A card lacks the keys of a target encoding.
                card.statistics.save(folder.statistics)
                log.warning(f"{folder.statistics} was missing or damaged, and is rebuilt.")
                return
        raise
