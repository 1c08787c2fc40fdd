"""A refit: a trial's model trained once more, alone, on the held-out rows too."""

import math

from hparam.data.dataset import Dataset
from hparam.data.joined import joined_split, with_all_joined
from hparam.exporting.bundles import trial_bundle
from hparam.longrun.choice import Choice
from hparam.policy.replay import Replay
from hparam.study.history import read_history
from hparam.study.records import Refit, TrainingRecord

_MIN_EVALUATIONS = 30  # The rate changes only at an evaluation.


def as_refit(record: TrainingRecord, choice: Choice, dataset: Dataset) -> TrainingRecord:
    """Change a new training's record, so that it replays its trial and publishes once."""
    study = choice.study
    assert study
    trial = study.trained_trial(choice.trial)
    history = read_history(study.files(trial).history)
    replay = Replay.of(history, study.trial_record(trial).best_epoch)
    card = trial_bundle(study, trial.number).card

    includes_test = record.settings.train.include_test
    n_rows = joined_split(with_all_joined(dataset) if includes_test else dataset).n_rows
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
        study=str(study.path),
        replay=replay,
        includes_test=includes_test,
        thresholds=card.thresholds,
        residuals=card.residuals,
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
