"""Ends a run: chooses the ensemble, and scores it and the best trial on the test split."""

import logging
import time
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.policy.schedule import Stop
from hparam.pools.local import Pool, run_alone
from hparam.study.ensemble import candidates_among, choose_ensemble, members_of
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.protocol import ScoreTask
from hparam.study.records import Result, StudyRecord
from hparam.study.sample import SAMPLE, load_predictions
from hparam.study.trials import Trial, best_of, folder_of

log = logging.getLogger(__name__)

# The share of a time limit by which scoring the ensemble may overrun it.
_GRACE = 0.03


def conclude(
    folder: StudyFolder, record: StudyRecord, trials: list[Trial], pool: Pool, deadline: float
) -> None:
    """Only what validation has chosen ever meets the test split."""
    best = best_of(trials, record.objective)
    if best is None or best.model is None:
        raise _no_complete_trial(folder, trials)

    started, has_test = time.time(), "test" in record.constant
    is_untested = has_test and not folder_of(best).read_test_result()
    if is_untested and (result := _score(folder, {best.model: 1.0}, "test", pool)):
        result.save(folder_of(best).test_result)
    seconds_per_model = time.time() - started

    try:
        for trial in candidates_among(folder, record, trials).values():
            _rebuild_predictions(folder, folder_of(trial), pool)
        ensemble = choose_ensemble(folder, record, trials)
    except HparamError as error:
        log.warning(f"No ensemble was chosen. {error}")
        return

    earlier = folder.read_ensemble()
    if earlier and earlier.test and earlier.weights == ensemble.weights:
        return

    members = {folder_of(trial).model: weight for trial, weight in members_of(ensemble, trials)}
    seconds_left = deadline + _GRACE * (record.settings.time or 0) - time.time()
    if has_test and len(members) > 1 and len(members) * seconds_per_model < seconds_left:
        ensemble = ensemble.model_copy(update={"test": _score(folder, members, "test", pool)})
    ensemble.save(folder.ensemble)


def _rebuild_predictions(folder: StudyFolder, trial: TrialFolder, pool: Pool) -> None:
    try:
        load_predictions(trial.predictions)
    except HparamError:
        log.warning(f"{trial.predictions} is missing or damaged, so it is rebuilt.")
        _score(folder, {trial.model: 1.0}, SAMPLE, pool)


def _score(folder: StudyFolder, models: dict[Path, float], split: str, pool: Pool) -> Result | None:
    try:
        absolute = {model.absolute(): weight for model, weight in models.items()}
        task = ScoreTask(study=folder.absolute(), models=absolute, split=split)
        return run_alone(pool, task, Result)
    except HparamError as error:
        log.warning(f"Scoring on the {split} split failed: {error}")
        return None


def _no_complete_trial(folder: StudyFolder, trials: list[Trial]) -> HparamError:
    if any(trial.reason == Stop.DIVERGED for trial in trials):
        return HparamError(
            f"No trial of {folder.path} completed, because training diverged. "
            "Start another study with a lower space.learning_rate."
        )
    if over := [trial for trial in trials if trial.reason in (Stop.TOO_LARGE, Stop.TOO_SLOW)]:
        least = min(over, key=lambda trial: trial.n_parameters or 0)
        latency = "" if least.latency_ms is None else f" and takes {least.latency_ms} ms"
        return HparamError(
            f"No model of {folder.path} is within {least.reason}. The smallest has "
            f"{least.n_parameters:,} parameters{latency}. Allow more "
            "--trials, or start another study with a higher limit or a lower space.width."
        )
    return HparamError(
        f"No trial of {folder.path} completed. The last one ended with: {trials[-1].reason}. "
        f"See {folder.log}, fix the cause, and run the search again with more --trials."
    )
