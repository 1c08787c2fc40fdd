"""Chooses an ensemble of trials from their saved predictions, by Caruana's greedy selection."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from hparam.base.errors import HparamError
from hparam.base.messages import skipping_damage
from hparam.policy.schedule import Stop
from hparam.schema.statistics import Statistics
from hparam.scoring.metrics import Scores
from hparam.settings.settings import Settings
from hparam.study.folders import StudyFolder
from hparam.study.records import EnsembleRecord, Result, StudyRecord
from hparam.study.sample import Predictions, Sample, load_predictions
from hparam.study.trials import Trial, folder_of, ranked

_N_CANDIDATES = 16
_N_PICKS = 12


def choose_ensemble(
    folder: StudyFolder, record: StudyRecord, trials: Iterable[Trial]
) -> EnsembleRecord:
    """Start from the best trial, and keep adding whichever helps most, the same one again too."""
    objective, candidates = record.objective, candidates_among(folder, record, trials)
    best_trial, *others = candidates.values()
    with folder.rebuildable():
        statistics = Statistics.load(folder.statistics)
        sample = Sample.load(folder.sample, record.data_schema)
        predictions = {best_trial.number: _predictions_of(best_trial)}
    for trial in others:
        with skipping_damage(f"Trial {trial.number} is left out of the ensemble."):
            predictions[trial.number] = _predictions_of(trial)

    def added(total: Predictions, number: int) -> Predictions:
        return [a + b for a, b in zip(total, predictions[number], strict=True)]

    def score(total: Predictions, n_picks: int) -> Scores:
        return sample.score([each / n_picks for each in total], statistics)

    def badness(scores: Scores) -> float:
        value = objective.value(scores)
        return math.inf if math.isnan(value) else -value if objective.maximize else value

    picks = [best_trial.number]
    total = [each.astype(np.float64) for each in predictions[picks[0]]]
    stages = [score(total, 1)]
    while len(picks) < _N_PICKS:
        options = {
            number: score(added(total, number), len(picks) + 1)
            for number in predictions
            if _fits([candidates[n] for n in {*picks, number}], record.settings)
        }
        picks.append(min(options, key=lambda number: badness(options[number])))
        total = added(total, picks[-1])
        stages.append(options[picks[-1]])

    # Rounding lets a trial mixed with itself seem to gain, so a tie goes to the earlier stage.
    best = min(range(len(stages)), key=lambda i: float(f"{badness(stages[i]):.9g}"))
    counts = Counter(picks[: best + 1])
    return EnsembleRecord(
        weights={str(number): n / (best + 1) for number, n in counts.most_common()},
        n_parameters=sum(candidates[number].n_parameters or 0 for number in counts),
        n_rows=sample.n_rows,
        validation=Result.of(stages[best], objective),
        best_alone=Result.of(stages[0], objective),
    )


def members_of(ensemble: EnsembleRecord, trials: Iterable[Trial]) -> list[tuple[Trial, float]]:
    by_number = {str(trial.number): trial for trial in trials}
    return [(by_number[number], weight) for number, weight in ensemble.weights.items()]


def candidates_among(
    folder: StudyFolder, record: StudyRecord, trials: Iterable[Trial]
) -> dict[int, Trial]:
    """Return the best trial, then the next best that may be served, pruned ones included."""
    fit_to_serve = [
        trial
        for trial in ranked(trials, record.objective)
        if trial.model and trial.model.exists() and not Stop(str(trial.reason)).disqualifies
    ]
    if not fit_to_serve or fit_to_serve[0].state != "complete":
        raise HparamError(f"{folder.path} has no complete trial yet. Run its search further.")
    return {trial.number: trial for trial in fit_to_serve[:_N_CANDIDATES]}


def _predictions_of(trial: Trial) -> Predictions:
    return load_predictions(folder_of(trial).predictions, np.float32)  # All are held at once.


def _fits(members: list[Trial], settings: Settings) -> bool:
    """The serving limits hold for an ensemble as for one model."""
    n_parameters = sum(trial.n_parameters or 0 for trial in members)
    latency_ms = sum(trial.latency_ms or 0 for trial in members)
    return max(settings.excesses(n_parameters, latency_ms).values()) <= 0
