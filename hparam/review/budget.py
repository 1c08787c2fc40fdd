"""Whether a search's time was enough to train anything, and which limit would let it go on."""

from typing import Literal

from hparam.base.durations import duration
from hparam.policy.schedule import Stop
from hparam.searching.pacing import Pacing
from hparam.study.stored import StoredStudy

Limit = dict[Literal["trials", "time"], int | str]

_TIME_FACTOR = 10
_MIN_ADVISED_SECONDS = 60


def was_time_too_short(study: StoredStudy) -> bool:
    """Return whether the time ended every trial by the first rung, before which none is judged."""
    plan, complete = study.record.plan, study.complete
    first_rung = plan.first_rung_rows / plan.rows_per_epoch
    return bool(complete) and all(
        trial.reason == Stop.TIME and (trial.epochs or 0) <= first_rung for trial in complete
    )


def short_time_warning(study: StoredStudy) -> str:
    epochs = max(trial.epochs or 0 for trial in study.complete)
    return (
        f"The time was too short: no trial got beyond epoch {epochs:.2g}, so there is no model to "
        "ship. The time also covers reading the data and starting TensorFlow. Search again with "
        f"a longer time, such as {_longer_time(study)}."
    )


def further_limit(study: StoredStudy) -> Limit | None:
    """Return the `trials` or `time` with which the search would go on, or None if none would."""
    settings, n_done = study.record.settings, len(study.trials)
    n_trials = settings.model_copy(update={"trials": max(2 * n_done, 1)}).n_trials or 0
    trials = {trial.number: trial for trial in study.trials}
    if n_trials <= n_done or Pacing(study.record, trials, deadline=None).is_stale():
        return None
    return {"time": _longer_time(study)} if was_time_too_short(study) else {"trials": n_trials}


def _longer_time(study: StoredStudy) -> str:
    return duration(max(_TIME_FACTOR * (study.record.settings.time or 0), _MIN_ADVISED_SECONDS))
