"""A refit: a trial's model trained once more, alone, on the training and validation rows."""

import logging
import math
from pathlib import Path

from hparam.base.errors import HparamError, option
from hparam.data.dataset import Dataset
from hparam.data.joined import joined_split
from hparam.exporting.bundles import trial_bundle
from hparam.exporting.locate import find_model
from hparam.longrun.choice import Choice, TrainRequest
from hparam.policy.replay import Replay
from hparam.study.folders import TrainingFolder
from hparam.study.history import read_history
from hparam.study.records import Refit, RefitRecord, TrainingRecord
from hparam.study.stored import StoredStudy

log = logging.getLogger(__name__)

_MIN_EVALUATIONS = 30  # The rate changes only at an evaluation.
_NOT_SHOWN = "The study's summary will not show this refit."


def require_plain(request: TrainRequest) -> None:
    """Refuse whatever would change the rows, the start or the length that the trial had."""
    overrides = request.overrides
    given = {
        option("data"): request.data,
        option("target"): request.targets,
        option("from_model"): request.weights,
        option("time"): "time" in overrides.values,
        option("epochs"): overrides.gives("train", "epochs"),
        option("follow", True): overrides.gives("train", "follow"),
    }
    if flags := [flag for flag, value in given.items() if value]:
        raise HparamError(
            f"{option('refit', True)} repeats a trial's training, on its study's rows. Leave out "
            f"{flags[0]}."
        )


def as_refit(record: TrainingRecord, choice: Choice, dataset: Dataset) -> TrainingRecord:
    """Change a new training's record, so that it replays its trial and publishes once."""
    study = choice.study
    assert study
    trial = study.trained_trial(choice.trial)
    history = read_history(study.files(trial).history)
    replay = Replay.of(history, study.trial_record(trial).best_epoch)
    card = trial_bundle(study, trial.number).card

    n_rows = joined_split(dataset).n_rows
    total_rows = math.ceil(replay.epochs[-1] * n_rows)
    n_evaluations = max(len(replay.epochs) - 1, _MIN_EVALUATIONS)
    largest_batch = max(replay.batch_sizes)
    interval = largest_batch * math.ceil(total_rows / n_evaluations / largest_batch)
    changes = {
        "rows_per_epoch": n_rows,
        "rows_per_evaluation": interval,
        "is_trial": False,
        "decay_share": None,  # The replayed rates have their own decay.
    }
    train = record.settings.train.model_copy(update={"epochs": replay.epochs[-1]})
    refit = Refit(
        study=str(study.path), replay=replay, thresholds=card.thresholds, residuals=card.residuals
    )
    return record.model_copy(
        update={
            "refit": refit,
            "settings": record.settings.model_copy(update={"train": train}),
            "plan": study.record.plan.model_copy(update=changes),
            "precision": study.record.precision,
            "rows_per_export": total_rows,
            "has_validation": False,
        }
    )


def tell_study(folder: TrainingFolder, record: TrainingRecord) -> None:
    """Leave the refit's figures in its trial's folder, for the study's summary."""
    assert record.refit
    found = find_model(folder.out)
    card = found.card
    figures = RefitRecord(
        model=str(found.folder.absolute()),
        n_parameters=card.members[0].n_parameters,
        latency_ms=card.latency_ms,
        test=card.scores.get("test"),
    )
    try:
        study = StoredStudy.find(Path(record.refit.study))
        if study.record.id == record.study_id:
            figures.save(study.files(study.trained_trial(record.trial)).refit)
    except HparamError as error:
        log.warning(f"{_NOT_SHOWN} {error}")
    except OSError as error:
        log.warning(f"{_NOT_SHOWN} Cannot write to {record.refit.study}: {error.strerror}.")
