"""Ends a search: chooses the ensemble, and scores it and the best trial on the test split."""

import logging
import time
from functools import partial

from hparam.base.errors import HparamError, option
from hparam.exporting.ensemble import choose_ensemble, ensemble_candidates, weighted_trials
from hparam.policy.schedule import Stop
from hparam.pools.pool import Pool, run_alone
from hparam.runs.protocol import ScoreTask
from hparam.settings.functions import Functions
from hparam.study.records import Result
from hparam.study.sample import SAMPLE
from hparam.study.stored import StoredStudy, Trial

log = logging.getLogger(__name__)

# The share of a time limit by which scoring the ensemble may overrun it.
_GRACE = 0.03


def conclude(study: StoredStudy, pool: Pool, functions: Functions, deadline: float) -> None:
    """Save the best trial's test result, and the ensemble. Both are chosen on validation rows."""
    best = study.best
    if best is None:
        raise _no_complete_trial(study)

    study.use(functions)
    score = partial(_score, study, pool, functions)
    has_test = "test" in study.record.constant
    started = time.time()
    if has_test and not study.test_result(best):
        thresholds = study.trial_record(best).validation.thresholds
        if result := score([(best, 1.0)], "test", thresholds):
            result.save(study.files(best).test_result)
    seconds_per_model = time.time() - started

    try:
        for trial in ensemble_candidates(study):
            if _has_damaged_predictions(study, trial):
                score([(trial, 1.0)], SAMPLE, {})
        ensemble = choose_ensemble(study)
    except HparamError as error:
        log.warning(f"No ensemble was chosen. {error}")
        return
    if ensemble.test:  # An earlier run has saved and tested the same one.
        return

    trials = weighted_trials(study, ensemble)
    seconds_left = deadline + _GRACE * (study.record.settings.time or 0) - time.time()
    if has_test and len(trials) > 1 and len(trials) * seconds_per_model < seconds_left:
        tested = score(trials, "test", ensemble.validation.thresholds)
        ensemble = ensemble.model_copy(update={"test": tested})
    ensemble.save(study.folder.ensemble)


def _has_damaged_predictions(study: StoredStudy, trial: Trial) -> bool:
    try:
        study.predictions(trial)
    except HparamError:
        log.warning(f"{study.files(trial).predictions} is missing or damaged, so it is rebuilt.")
        return True
    return False


def _score(
    study: StoredStudy,
    pool: Pool,
    functions: Functions,
    trials: list[tuple[Trial, float]],
    split: str,
    thresholds: dict[str, float],
) -> Result | None:
    """Have a worker score the weighted mean of trials. If that fails, warn and return None."""
    task = ScoreTask(
        study=study.folder.absolute(),
        models={study.files(trial).model: weight for trial, weight in trials},
        split=split,
        thresholds=thresholds,
        functions=functions,
    )
    try:
        return run_alone(pool, task, Result)
    except HparamError as error:
        log.warning(f"Scoring on the {split} split failed: {error}")
        return None


def _no_complete_trial(study: StoredStudy) -> HparamError:
    folder = study.folder
    trials = study.trials
    if any(trial.reason == Stop.DIVERGED for trial in trials):
        return HparamError(
            f"No trial of {folder} completed, because training diverged. "
            "Start another study with a lower space.learning_rate."
        )
    if over := [trial for trial in trials if trial.reason in (Stop.TOO_LARGE, Stop.TOO_SLOW)]:
        smallest = min(over, key=lambda trial: trial.n_parameters or 0)
        latency = "" if smallest.latency_ms is None else f" and takes {smallest.latency_ms} ms"
        return HparamError(
            f"No model of {folder} is within {smallest.reason}. The smallest has "
            f"{smallest.n_parameters:,} parameters{latency}. Raise {option('trials')}, or start "
            "another study with a higher limit or a lower space.width."
        )
    return HparamError(
        f"No trial of {folder} completed. The last one ended with: {trials[-1].reason}. See "
        f"{folder.log}, fix the cause, raise {option('trials')}, and run the search again."
    )
