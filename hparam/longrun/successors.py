"""What a refit and a student share. Both succeed a study's model, on all the rows that it used."""

import logging
from pathlib import Path

from hparam.base.errors import HparamError, option
from hparam.exporting.locate import find_model
from hparam.longrun.choice import TrainRequest
from hparam.study.folders import TrainingFolder
from hparam.study.records import SuccessorRecord, TrainingRecord
from hparam.study.stored import StoredStudy

log = logging.getLogger(__name__)

_NOT_SHOWN = "The study's summary will not show this model."


def require_plain(request: TrainRequest, *, is_student: bool) -> None:
    """Refuse whatever would change the rows or the start, or the length of a refit."""
    overrides = request.overrides
    given = {
        option("data"): request.data,
        option("target"): request.targets,
        option("from_model"): request.weights,
        option("follow", True): overrides.gives("train", "follow"),
    }
    if is_student:
        purpose = f"{option('distill', True)} imitates a study's model"
        given[option("refit", True)] = request.refit
    else:
        purpose = f"{option('refit', True)} repeats a trial's training"
        given[option("time")] = "time" in overrides.values
        given[option("epochs")] = overrides.gives("train", "epochs")
    if flags := [flag for flag, value in given.items() if value]:
        raise HparamError(f"{purpose}, on its study's rows. Leave out {flags[0]}.")


def tell_study(folder: TrainingFolder, record: TrainingRecord) -> None:
    """Leave the new model's figures in its study, for the summary."""
    assert record.predecessor
    found = find_model(folder.out)
    card, place = found.card, record.predecessor.study
    figures = SuccessorRecord(
        model=str(found.folder.absolute()),
        n_parameters=card.members[0].n_parameters,
        latency_ms=card.latency_ms,
        test=card.scores.get("test"),
    )
    try:
        study = StoredStudy.find(Path(place))
        if study.record.id == record.study_id:
            trial = study.files(study.trained_trial(record.trial))
            figures.save(study.folder.student if record.teacher else trial.refit)
    except HparamError as error:
        log.warning(f"{_NOT_SHOWN} {error}")
    except OSError as error:
        log.warning(f"{_NOT_SHOWN} Cannot write to {place}: {error.strerror}.")
