"""Sets the study's model beside the others that could be shipped. The test has no say."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hparam.exporting.ensemble import recommended_ensemble, weighted_trials
from hparam.review.advice import code_option, command_on
from hparam.study.records import EnsembleRecord, Result
from hparam.study.stored import StoredStudy, Trial

Kind = Literal["winner", "ensemble", "refit", "student"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Option:
    """A model that could be shipped. A figure that has not been measured is None."""

    model: Kind
    n_parameters: int | None
    latency_ms: float | None
    validation: float | None
    """The objective on the study's sample. A refit or a student has learnt those rows."""
    test: float | None
    command: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Recommendation:
    model: Literal["winner", "ensemble"]
    reason: str
    n_rows: int | None
    """How many rows every option's `validation` is from."""
    options: list[Option]


def recommend(study: StoredStudy, best: Trial) -> Recommendation:
    """Name the study's model, which every command takes it to mean."""
    ensemble, successors = recommended_ensemble(study), [_refit(study, best), *_student(study)]
    if ensemble is None:
        reason = "no ensemble of the trials has been found to be better"
        options = [_winner(study, best, None), *successors]
        return Recommendation(model="winner", reason=reason, n_rows=best.n_rows, options=options)

    reason = "a mean of several trials is usually more accurate on new rows than the best one"
    options = [_winner(study, best, ensemble), _ensemble(study, ensemble), *successors]
    return Recommendation(model="ensemble", reason=reason, n_rows=ensemble.n_rows, options=options)


def _winner(study: StoredStudy, best: Trial, ensemble: EnsembleRecord | None) -> Option:
    return Option(
        model="winner",
        n_parameters=best.n_parameters,
        latency_ms=best.latency_ms,
        validation=ensemble.best_alone.value if ensemble else best.value,
        test=_value(study.test_result(best)),
        command=command_on(study, "export", *(["--trial", "best"] if ensemble else [])),
    )


def _ensemble(study: StoredStudy, ensemble: EnsembleRecord) -> Option:
    return Option(
        model="ensemble",
        n_parameters=ensemble.n_parameters,
        latency_ms=round(sum(x.latency_ms or 0 for x, _ in weighted_trials(study, ensemble)), 6),
        validation=ensemble.validation.value,
        test=_value(ensemble.test),
        command=command_on(study, "export"),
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


def _student(study: StoredStudy) -> Iterator[Option]:
    if student := study.student():
        yield Option(
            model="student",
            n_parameters=student.n_parameters,
            latency_ms=student.latency_ms,
            validation=None,
            test=_value(student.test),
            command=shlex.join(["hparam", "export", student.model]),
        )


def _value(result: Result | None) -> float | None:
    return result.value if result else None
