"""Bundles a study's trials with their card, ready to be exported."""

from hparam.base.errors import HparamError, option
from hparam.base.messages import skipping_damage
from hparam.exporting.card import Bundle, Card, Member
from hparam.exporting.ensemble import mean_predictions, weighted_trials
from hparam.scoring.intervals import Residuals
from hparam.space.parameters import Params
from hparam.study.records import EnsembleRecord, Problem, Result
from hparam.study.stored import StoredStudy, Trial


def trial_bundle(study: StoredStudy, number: int | None, threshold: float | None = None) -> Bundle:
    """Bundle the trial with that number, or with None the best."""
    trial = study.trained_trial(number)
    scores = {"validation": study.trial_record(trial).validation, "test": study.test_result(trial)}
    return _bundle(study, [(trial, 1.0)], scores, threshold)


def ensemble_bundle(
    study: StoredStudy, ensemble: EnsembleRecord, threshold: float | None = None
) -> Bundle:
    scores = {"validation": ensemble.validation, "test": ensemble.test}
    return _bundle(study, weighted_trials(study, ensemble), scores, threshold)


def _bundle(
    study: StoredStudy,
    trials: list[tuple[Trial, float]],
    results: dict[str, Result | None],
    threshold: float | None,
) -> Bundle:
    scores = {split: result for split, result in results.items() if result}
    if threshold is not None:  # The test's scores were at another threshold.
        scores = {"validation": _scored_at(study, trials, threshold)}

    members = [
        Member(
            trial=trial.number,
            weight=weight,
            params=Params.at(trial.params),
            n_parameters=trial.n_parameters or 0,
        )
        for trial, weight in trials
    ]
    card = Card(
        **{name: getattr(study.record, name) for name in Problem.model_fields},
        origin=study.name,
        members=members,
        scores=scores,
        thresholds=scores["validation"].thresholds,
        residuals=_residuals(study, trials),
        constant=study.record.constant,
        fingerprint=study.record.fingerprint,
        statistics=study.statistics,
    )
    return Bundle(card, [study.files(trial) for trial, _ in trials], study.probe)


def _scored_at(study: StoredStudy, trials: list[tuple[Trial, float]], threshold: float) -> Result:
    """Score the study's sample at the user's threshold."""
    heads = [name for name, head in study.objective.heads.items() if head.has_threshold]
    if study.objective.metric and study.objective.metric[0] in heads:
        heads = [study.objective.metric[0]]
    if len(heads) != 1:
        raise HparamError(
            f"{option('threshold')} is for one target with two classes, but {study.folder} has "
            f"{len(heads) or 'none'}. Leave it out."
        )
    if not 0 <= threshold <= 1:
        raise HparamError(f"{option('threshold')} is {threshold}. Give a probability, from 0 to 1.")

    objective = study.objective.at({heads[0]: float(threshold)})
    predictions = mean_predictions(study, trials)
    return Result.of(study.sample.score(predictions, study.statistics, objective), objective)


def _residuals(study: StoredStudy, trials: list[tuple[Trial, float]]) -> dict[str, Residuals]:
    """Return what intervals need, if any head predicts numbers."""
    if not all(head.rules.has_classes for head in study.objective.heads.values()):
        with skipping_damage("The model gives no intervals."):
            return study.sample.residuals(mean_predictions(study, trials), study.clues)
    return {}
