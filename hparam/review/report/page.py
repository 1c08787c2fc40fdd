"""Gathers a study's figures and charts into one HTML file."""

import statistics
from pathlib import Path
from typing import NamedTuple

import jinja2
import tomli_w

from hparam.base import atomic, permissions
from hparam.base.durations import duration
from hparam.base.errors import HparamError, option
from hparam.base.messages import count, figure, printable, skipping_damage
from hparam.exporting.ensemble import mean_predictions, recommended_ensemble, weighted_trials
from hparam.review.advice import command_on, follow_up
from hparam.review.effects import MIN_TRIALS, effects_of
from hparam.review.report import charts, errors
from hparam.review.report.forecasts import forecast_charts
from hparam.review.summary import details_of, summarise
from hparam.scoring.by_series import SeriesError
from hparam.study.stored import StoredStudy, Trial, history_of

_MAX_CURVES = 100
_MAX_HEADS = 12
_MAX_NOTEBOOK_TRIALS = 10
_END_OF_TITLE = b": hparam report</title>"
_TITLE_BYTES = 4096


def write_report(study: StoredStudy, out: Path) -> Path:
    """Write the report to `out`, and return that path. It is no more open than the study."""
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise HparamError(
            f"{option('out')} is {out}, but a report is one file. End its name in .html."
        )
    if out.exists() and _is_another_page(out):
        raise HparamError(
            f"{out} exists, and is not a report. Give another {option('out')}, or remove it."
        )

    record = study.record
    best = study.best
    ends = _seconds_searched(study)
    settings = record.settings.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    explanation = study.explanation(best) if best else None
    page = _template("page.html").render(
        name=study.name,
        summary=summarise(study),
        best=details_of(study, best) if best else None,
        custom=list(record.settings.space.custom),
        searched=duration(max(ends.values(), default=0)),
        search_charts=_search_charts(study, ends),
        effect_charts=_effect_charts(study),
        errors=_errors(study, best) if best else _Errors({}, {}),
        importances=errors.input_importances(explanation) if explanation else None,
        explanation=explanation,
        explain=command_on(study, "explain"),
        commands=_commands(study, best) if best else {},
        settings=tomli_w.dumps(settings).splitlines(),
        fingerprint=record.fingerprint,
    )
    with atomic.drafting(out) as draft:
        draft.touch()
        permissions.restrict(draft, [study.folder.path])
        draft.write_text(page, encoding="utf-8")
    return out


def _is_another_page(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_TITLE_BYTES)
    return bool(start) and _END_OF_TITLE not in start


def notebook_html(study: StoredStudy) -> str:
    """Return the leaderboard and the charts of the search, for a notebook's cell."""
    return _template("notebook.html").render(
        name=study.name,
        objective=study.objective.name,
        trials=study.ranked,
        n_shown=_MAX_NOTEBOOK_TRIALS,
        charts=_search_charts(study, _seconds_searched(study)) | _effect_charts(study),
    )


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"figure": figure, "count": count}
    return environment.get_template(name)


def _seconds_searched(study: StoredStudy) -> dict[int, float]:
    """Return when each scored trial ended, in seconds. Time with no trial running is left out."""
    records = [study.trial_record(trial) for trial in study.scored]
    ends = {}
    idle = busy_until = 0.0
    for record in sorted(records, key=lambda record: record.started):
        idle += max(record.started - busy_until, 0)
        busy_until = max(busy_until, record.ended)
        ends[record.number] = record.ended - idle
    return ends


def _search_charts(study: StoredStudy, ends: dict[int, float]) -> dict[str, str]:
    """Return the charts of the search as SVG, by title."""
    objective, trials = study.objective, study.scored
    if not trials:
        return {}

    runs = [(trial, history_of(study.files(trial))) for trial in trials[:_MAX_CURVES]]
    svgs = {
        "Best score against time": charts.progress(trials, ends, objective),
        "Learning curves": charts.curves(runs, objective),
    }
    leader, history = runs[0]
    if history:
        svgs[f"How trial {leader.number} trained"] = charts.training(history, objective)
    return svgs | {
        "Score against size": charts.trade_off(trials, "n_parameters", "weights", objective),
        "Score against latency": charts.trade_off(trials, "latency_ms", "milliseconds", objective),
    }


def _effect_charts(study: StoredStudy) -> dict[str, str]:
    """Return a chart for each parameter that varied as SVG, by title. All have the same scale."""
    effects, svgs = effects_of(study), {}
    bands = [band for effect in effects.values() for band in effect.bands]
    margin = 2.5 * statistics.median([band.se for band in bands] or [0])
    scores = [band.score for band in bands] or [0]
    limits = min(scores) - margin, max(scores) + margin
    for name, effect in effects.items():
        title = f"{name}: {effect.verdict}"
        if len(study.scored) >= MIN_TRIALS:
            title += f" (importance {effect.importance:.0%})"
        svgs[title] = charts.effect(name, effect.bands, limits, study.objective)
    return svgs


class _Errors(NamedTuple):
    """Those of the study's model."""

    charts: dict[str, str]
    """As SVG, by title."""
    by_series: dict[str, list[SeriesError]]


def _errors(study: StoredStudy, best: Trial) -> _Errors:
    with skipping_damage():
        trials, validation = [(best, 1.0)], study.trial_record(best).validation
        if ensemble := recommended_ensemble(study):
            trials, validation = weighted_trials(study, ensemble), ensemble.validation

        predictions = mean_predictions(study, trials)
        heads = study.sample.by_head(predictions)
        svgs = dict(forecast_charts(study, trials, validation)) | {
            f"{name}: {title}": svg
            for name, elements, predicted in list(heads)[:_MAX_HEADS]
            for title, svg in errors.of_head(elements, predicted, validation.thresholds.get(name))
        }
        return _Errors(svgs, study.sample.errors_by_series(predictions))
    return _Errors({}, {})


def _commands(study: StoredStudy, best: Trial) -> dict[str, list[str]]:
    """Return commands for serving the study's model and reproducing its best trial, by heading."""
    export = command_on(study, "export")
    if study.record.settings.sampler == "grid":
        until_best = ["--trials", str(best.number + 1), "--set", "prune=false"]
    else:  # The default model comes first, and then the old study's best.
        until_best = ["--trials", "2" if best.number else "1"]
    again = follow_up(study, "--study", "again", *until_best)
    return {
        "Publish it": [f"{export} --out served", f"{export} --format onnx", f"{export} --format c"],
        "Predict with it": ["hparam predict served NEW_ROWS --out predictions.csv"],
        "Serve it": [
            "hparam serve served",
            "curl --data @served/1/request.json http://127.0.0.1:8501/v1/models/model:predict",
        ],
        "Train the best trial again, with the same seed and rows": [again],
    }
