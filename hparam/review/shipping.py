"""Compares the winner, the ensemble and the refit, and recommends one. The test has no say."""

from dataclasses import dataclass
from typing import Literal

from hparam.exporting.ensemble import weighted_trials
from hparam.review.advice import code_option, command_on
from hparam.review.evidence import T_VALUE, noise_between
from hparam.study.records import EnsembleRecord, Result
from hparam.study.stored import StoredStudy, Trial

Kind = Literal["winner", "ensemble", "refit"]

_MIN_ADDED_ROWS = 0.1  # As a share of the training rows. Fewer are not worth a refit.


@dataclass(frozen=True, kw_only=True, slots=True)
class Option:
    """A model that could be shipped. A figure that has not been measured is None."""

    model: Kind
    n_parameters: int | None
    latency_ms: float | None
    validation: float | None
    """The objective on the study's sample. A refit has learnt those rows."""
    test: float | None
    command: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Recommendation:
    model: Kind
    reason: str
    n_rows: int | None
    """How many rows every option's `validation` is from."""
    options: list[Option]


def recommend(study: StoredStudy, best: Trial) -> Recommendation:
    ensemble = study.ensemble()
    if ensemble and not _is_current(study, ensemble, best):
        ensemble = None
    options = [_winner(study, best, ensemble), _refit(study, best)]
    if ensemble:
        options.insert(1, _ensemble(study, ensemble))

    model, reason = _choice(study, best, ensemble)
    n_rows = ensemble.n_rows if ensemble else best.n_rows
    return Recommendation(model=model, reason=reason, n_rows=n_rows, options=options)


def _is_current(study: StoredStudy, ensemble: EnsembleRecord, best: Trial) -> bool:
    """Return whether it has several trials, and was chosen since the best one ended."""
    members = set(map(int, ensemble.weights))
    scored = {trial.number for trial in study.scored}
    return len(members) > 1 and best.number in members and members <= scored


def _choice(study: StoredStudy, best: Trial, ensemble: EnsembleRecord | None) -> tuple[Kind, str]:
    if ensemble and _gains_clearly(study, best, ensemble):
        return "ensemble", "it beats the winner by more than a standard error"

    close = "no ensemble is clearly better"
    if study.record.n_folds > 1:
        return "winner", f"{close}, and its folds have learnt the validation rows already"
    n_validation = study.record.constant["validation"].n_rows or 0
    added = n_validation / study.record.plan.rows_per_epoch
    if added >= _MIN_ADDED_ROWS:
        return "refit", f"{close}, and it learns from {added:.0%} more rows than the winner"
    return "winner", f"{close}, and a refit would add few rows"


def _gains_clearly(study: StoredStudy, best: Trial, ensemble: EnsembleRecord) -> bool:
    """Return whether the ensemble is better than the best trial by more than a standard error."""
    together, alone = ensemble.validation.value, ensemble.best_alone.value
    standard_error = noise_between(study, best, weighted_trials(study, ensemble)) / T_VALUE
    return together is not None and alone is not None and abs(together - alone) > standard_error


def _winner(study: StoredStudy, best: Trial, ensemble: EnsembleRecord | None) -> Option:
    return Option(
        model="winner",
        n_parameters=best.n_parameters,
        latency_ms=best.latency_ms,
        validation=ensemble.best_alone.value if ensemble else best.value,
        test=_value(study.test_result(best)),
        command=command_on(study, "export"),
    )


def _ensemble(study: StoredStudy, ensemble: EnsembleRecord) -> Option:
    return Option(
        model="ensemble",
        n_parameters=ensemble.n_parameters,
        latency_ms=round(sum(x.latency_ms or 0 for x, _ in weighted_trials(study, ensemble)), 3),
        validation=ensemble.validation.value,
        test=_value(ensemble.test),
        command=command_on(study, "export", "--ensemble"),
    )


def _refit(study: StoredStudy, best: Trial) -> Option:
    """Return the refit's figures. Until it is trained, they are those of one of the folds."""
    n_folds, refit = study.record.n_folds, study.refit(best)
    alike = best.latency_ms if n_folds == 1 else None
    return Option(
        model="refit",
        n_parameters=refit.n_parameters if refit else (best.n_parameters or 0) // n_folds,
        latency_ms=refit.latency_ms if refit else alike,
        validation=None,
        test=_value(refit.test) if refit else None,
        command=command_on(study, "train", "--refit", *code_option(study)),
    )


def _value(result: Result | None) -> float | None:
    return result.value if result else None
