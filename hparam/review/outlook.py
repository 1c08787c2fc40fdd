"""Says whether more trials or longer training would help, and gives the commands for those."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from hparam.base.durations import duration
from hparam.base.messages import figure
from hparam.policy.schedule import Stop
from hparam.policy.strategy import Standing
from hparam.review.advice import Advice, follow_up
from hparam.review.effects import MIN_TRIALS, is_notable, screenings
from hparam.review.verdicts import longer_time, short_time_warning
from hparam.study.records import TrialRecord
from hparam.study.stored import StoredStudy, Trial, history_of

Limit = dict[Literal["trials", "time"], int | str]

MORE_TRIALS = "more_trials"
"""The kind of the advice to go on with the search."""

_LATE_SHARE = 0.9
_LATE_GAIN = 0.03  # At the end of its course any trial gains a little, because its rate falls.
_LONGER = 3


def outlook(study: StoredStudy, best: Trial) -> list[Advice]:
    return [*_more_trials(study, best), *_longer_training(study, best)]


def further_limit(study: StoredStudy) -> Limit | None:
    """Return the `trials` or `time` with which the search would go on, or None if none would."""
    settings, n_done = study.record.settings, len(study.trials)
    n_trials = settings.model_copy(update={"trials": max(2 * n_done, 1)}).n_trials or 0
    if n_trials <= n_done or _is_stale(study):
        return None
    return {"time": longer_time(study)} if short_time_warning(study) else {"trials": n_trials}


def _is_stale(study: StoredStudy) -> bool:
    if not study.record.settings.stop_after_stale_trials:
        return False
    sign = -1 if study.objective.maximize else 1
    losses = {trial.number: sign * trial.value for trial in screenings(study)}
    standings = [
        Standing(number=trial.number, state=trial.state, loss=losses.get(trial.number, np.inf))
        for trial in study.trials
    ]
    return study.record.strategy.is_stale(standings)


def _more_trials(study: StoredStudy, best: Trial) -> Iterator[Advice]:
    """Judge by whether the later half of the trials did notably better than the earlier half."""
    if further_limit(study) is None:
        return
    values = [trial.value for trial in screenings(study)]
    if len(values) < MIN_TRIALS:
        yield Advice(MORE_TRIALS, "More trials may help: these few cover little of the space.")
        return

    best_in, half = max if study.objective.maximize else min, len(values) // 2
    earlier, later = best_in(values[:half]), best_in(values[half:])
    last = f"the last {len(values) - half}"
    if is_notable(study.objective, later, earlier, best.se or 0):
        gain = f"went from {figure(earlier)} to {figure(later)} at equal training"
        yield Advice(MORE_TRIALS, f"More trials may help: {last} {gain}.")
    else:
        text = f"More trials are unlikely to help: at equal training, {last} were no clear gain."
        yield Advice("enough_trials", text)


def _longer_training(study: StoredStudy, best: Trial) -> Iterator[Advice]:
    """Judge by whether a limit stopped the best trial while it was improving."""
    record = study.trial_record(best)
    if record.stop in (Stop.PAUSED, Stop.HOOK):
        return
    if record.stop == Stop.CONVERGED or record.best_epoch < _LATE_SHARE * record.epochs:
        reason = f"was best at epoch {record.best_epoch:.3g} of {record.epochs:.3g}"
    elif record.stop == Stop.COST and not _gained_late(study, best):
        reason = f"gained little in the second half of its {record.epochs:.3g} epochs"
    else:
        cause = "its time ran out" if record.stop == Stop.TIME else "it reached its limit"
        text = (
            f"Longer training should help: the best trial was still improving when {cause}, "
            f"at epoch {record.epochs:.3g}. To train longer:"
        )
        yield Advice("cap", text, follow_up(study, *_longer_limit(study, record)))
        return
    text = f"Longer training is unlikely to help: the best trial {reason}."
    yield Advice("enough_training", text)


def _gained_late(study: StoredStudy, trial: Trial) -> bool:
    """Return whether a trial gained notably in the second half of its training."""
    history = history_of(study.files(trial))
    if not history:
        return False
    rows, values = ([row[key] for row in history] for key in ("rows_seen", "value"))
    halfway = float(np.interp(rows[-1] / 2, rows, values))
    return study.objective.improves(values[-1], halfway, _LATE_GAIN)


def _longer_limit(study: StoredStudy, record: TrialRecord) -> list[str]:
    """Return the words that raise the limit which ended a trial."""
    settings = study.record.settings
    if record.stop == Stop.TIME:
        return ["--time", duration(_LONGER * (settings.time or record.seconds))]
    if record.stop == Stop.MAX_EPOCHS or settings.schedule.max_epochs or not settings.has_budget:
        return ["--set", f"schedule.max_epochs={_LONGER * record.epochs:.6g}"]
    length = record.params.length or record.length or 1
    return ["--trials", "2", "--set", f"space.length={_LONGER * length:.3g}"]
