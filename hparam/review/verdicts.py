"""Warnings that a study's scores show less than they seem to."""

from hparam.base.durations import duration
from hparam.base.errors import setting
from hparam.base.messages import figure, skipping_damage
from hparam.policy.schedule import Stop
from hparam.review.evidence import noise_between
from hparam.study.records import Result
from hparam.study.stored import StoredStudy, Trial

_MIN_VALIDATION_ROWS = 20
_MIN_VALIDATION_UNITS = 4
_TIME_FACTOR = 10
_MIN_ADVISED_SECONDS = 60
_UNBEATEN = {
    "last value": "It may be a random walk.",
    "last cycle": "Its past may tell nothing beyond that cycle.",
}


def short_time_warning(study: StoredStudy) -> str | None:
    """Return a warning if the time ended all trials within what a screening takes."""
    plan, complete = study.record.plan, study.complete
    if not complete or any(trial.reason != Stop.TIME for trial in complete):
        return None
    epochs = max(trial.epochs or 0 for trial in complete)
    if epochs > study.record.budget.screening_rows / plan.rows_per_epoch:
        return None
    return (
        f"The time was too short: no trial got beyond epoch {epochs:.2g}, so there is no model to "
        "ship. The time also covers reading the data and starting TensorFlow. Search again with "
        f"a longer time, such as {longer_time(study)}."
    )


def longer_time(study: StoredStudy) -> str:
    return duration(max(_TIME_FACTOR * (study.record.settings.time or 0), _MIN_ADVISED_SECONDS))


def warnings_about(study: StoredStudy, best: Trial) -> list[str]:
    test = study.test_result(best)
    values = {"validation": best.value, "test": test.value if test else None}
    scores = {split: value for split, value in values.items() if value is not None}

    warnings = _too_few_rows(study) or _against_constant(study, best, scores)
    warnings += _against_repetition(study, scores)
    if test:
        warnings += _on_new_ids(study, test)
    return warnings


def _too_few_rows(study: StoredStudy) -> list[str]:
    n_rows = study.record.constant["validation"].n_rows
    if n_rows is None:
        return []

    cure = "too few to tell a good model from a lucky one. Add data."
    if n_rows < _MIN_VALIDATION_ROWS:
        return [f"Validation has only {n_rows} rows: {cure}"]
    with skipping_damage():
        if study.sample.n_units < _MIN_VALIDATION_UNITS:
            units = f"{study.sample.n_units} independent groups or stretches of time"
            return [f"The validation rows make only {units}: {cure}"]
    return []


def _against_constant(study: StoredStudy, best: Trial, scores: dict[str, float]) -> list[str]:
    """Return a warning if the best trial has not been shown to beat a constant prediction."""
    record, objective = study.record, study.objective
    cure = "Check that the inputs can predict the target, or add rows."
    if record.warnings:
        cure = "The warnings about the data may say why."

    for split, value in scores.items():
        constant = record.constant[split].value
        if constant is None:
            continue
        finding = (
            f"The best trial is no better than a constant prediction: its {split} "
            f"{objective.name} is {figure(value)} against {figure(constant)}"
        )
        if not objective.improves(value, constant, record.plan.min_gain):
            return [f"{finding}. {cure}"]
        if split == "validation" and abs(value - constant) <= noise_between(study, best, []):
            return [f"{finding}, which is within noise. {cure}"]
    return []


def _against_repetition(study: StoredStudy, scores: dict[str, float]) -> list[str]:
    """Return a warning if a forecast does not beat repeating its window's last value or cycle."""
    for split, value in scores.items():
        for name, baseline in study.record.repetitions(split).items():
            if not study.objective.improves(value, baseline.value, study.record.plan.min_gain):
                return [
                    f"The best trial is no better than repeating the {name}: its {split} "
                    f"{study.objective.name} is {figure(value)} against {figure(baseline.value)}. "
                    f"{_UNBEATEN[name]} Try a longer window, or add inputs that lead the series."
                ]
    return []


def _on_new_ids(study: StoredStudy, test: Result) -> list[str]:
    return [
        f"The scores are for values of {column!r} that the model has learnt. For new ones, the "
        f"test {study.objective.name} is {figure(new.value)} and not {figure(test.value)}, where "
        f"a constant's is {figure(study.record.constant['test'].value)}. If new rows will have new "
        f"values, prepare the data with {setting('prepare.group', column)}."
        for column, new in test.new_ids.items()
    ]
