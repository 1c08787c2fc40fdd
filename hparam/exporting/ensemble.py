"""Chooses an ensemble of trials from their saved predictions, by Caruana's greedy selection."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from hparam.base.errors import HparamError
from hparam.base.messages import skipping_damage
from hparam.policy.schedule import Stop
from hparam.scoring.scores import Scores
from hparam.settings.settings import Settings
from hparam.study.records import EnsembleRecord, Result
from hparam.study.sample import Predictions
from hparam.study.stored import StoredStudy, Trial

_N_CANDIDATES = 16
_N_PICKS = 12


def greedy_picks(ranked: Sequence[int], loss_of: Callable[[Sequence[int]], float]) -> list[int]:
    """Start from the best, and keep adding the one that helps most. Repeats are allowed.

    `loss_of` gives the loss of the mean of some picks, or infinity if they are not allowed.
    """
    picks = [ranked[0]]
    losses = [loss_of(picks)]
    while len(picks) < _N_PICKS:
        options = {number: loss_of([*picks, number]) for number in ranked}
        picks.append(min(options, key=options.__getitem__))
        losses.append(options[picks[-1]])

    # Compare 9 digits, or rounding errors could make a trial mixed with itself look better.
    best = min(range(len(picks)), key=lambda i: float(f"{losses[i]:.9g}"))
    return picks[: best + 1]


def choose_ensemble(study: StoredStudy) -> EnsembleRecord:
    """Choose among the best trials. If the stored ensemble is the same, its test result is kept."""
    objective, sample = study.objective, study.sample
    if objective.is_own and not objective.function:
        return _stored_ensemble(study)

    candidates = {trial.number: trial for trial in ensemble_candidates(study)}
    predictions = _load_predictions(study, list(candidates.values()))

    @lru_cache(maxsize=1)  # All the options of one step share their earlier picks.
    def total(picks: tuple[int, ...]) -> Predictions:
        by_head = zip(*(predictions[number] for number in picks), strict=True)
        return [sum(each, np.zeros(each[0].shape)) for each in by_head]

    def score(picks: Sequence[int]) -> Scores:
        *earlier, last = picks
        sums = predictions[last]
        if earlier:
            sums = [a + b for a, b in zip(total(tuple(earlier)), sums, strict=True)]
        means = [each.astype(np.float64) / len(picks) for each in sums]
        return sample.score(means, study.statistics, objective)

    def loss_of(picks: Sequence[int]) -> float:
        members = [candidates[number] for number in set(picks)]
        if len(members) > 1 and not _is_within_limits(members, study.record.settings):
            return math.inf
        value = objective.value(score(picks))
        if math.isnan(value):
            return math.inf
        return -value if objective.maximize else value

    picks = greedy_picks(list(predictions), loss_of)
    counts = Counter(picks)
    weights = {str(number): n / len(picks) for number, n in counts.most_common()}
    earlier = study.ensemble()
    return EnsembleRecord(
        weights=weights,
        n_parameters=sum(candidates[number].n_parameters or 0 for number in counts),
        n_rows=sample.n_rows,
        validation=Result.of(score(picks), objective),
        best_alone=Result.of(score(picks[:1]), objective),
        test=earlier.test if earlier and earlier.weights == weights else None,
    )


def recommended_ensemble(study: StoredStudy) -> EnsembleRecord | None:
    """Return the ensemble if it is the study's model. Otherwise the best trial is.

    On new rows an ensemble nearly always wins, even where validation cannot show that. But it must
    have several trials, still have their models, and have been chosen since the best one ended.
    """
    ensemble, best = study.ensemble(), study.best
    if ensemble is None or best is None:
        return None
    members = set(map(int, ensemble.weights))
    usable = {trial.number for trial in study.scored if trial.model and trial.model.exists()}
    is_current = best.number in members and members <= usable
    return ensemble if is_current and len(members) > 1 else None


def _stored_ensemble(study: StoredStudy) -> EnsembleRecord:
    if ensemble := study.ensemble():
        return ensemble
    raise HparamError(
        f"{study.folder} has no ensemble yet, and only its search has code.metric to choose one "
        "by. Let the search end."
    )


def weighted_trials(study: StoredStudy, ensemble: EnsembleRecord) -> list[tuple[Trial, float]]:
    """Return each trial of an ensemble with its weight."""
    return [(study.trial(int(number)), weight) for number, weight in ensemble.weights.items()]


def mean_predictions(study: StoredStudy, trials: list[tuple[Trial, float]]) -> Predictions:
    """Return the predictions of a weighted mean of trials, for the study's sample."""
    weighted = [[weight * x for x in study.predictions(trial)] for trial, weight in trials]
    return [np.sum(by_trial, axis=0) for by_trial in zip(*weighted, strict=True)]


def ensemble_candidates(study: StoredStudy) -> list[Trial]:
    """Return the best trial, then the next best that may be served, pruned ones included."""
    servable = [
        trial
        for trial in study.ranked
        if trial.model and trial.model.exists() and not Stop(str(trial.reason)).disqualifies
    ]
    if not servable or servable[0].state == "pruned":
        raise HparamError(f"{study.folder} has no complete trial yet. Resume its search.")
    return servable[:_N_CANDIDATES]


def _load_predictions(study: StoredStudy, candidates: list[Trial]) -> dict[int, Predictions]:
    """Return predictions by trial number, in float32 because all are in memory at once."""
    best, *others = candidates
    predictions = {best.number: study.predictions(best, np.float32)}
    for trial in others:
        with skipping_damage(f"Trial {trial.number} is left out of the ensemble."):
            predictions[trial.number] = study.predictions(trial, np.float32)
    return predictions


def _is_within_limits(trials: list[Trial], settings: Settings) -> bool:
    """Return whether the trials together keep to the serving limits of one model."""
    n_parameters = sum(trial.n_parameters or 0 for trial in trials)
    latency_ms = sum(trial.latency_ms or 0 for trial in trials)
    return max(settings.excesses(n_parameters, latency_ms).values()) <= 0
