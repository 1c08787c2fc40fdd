"""Gathers a study's figures and pictures into one HTML file."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from hparam.base import atomic
from hparam.base.durations import duration
from hparam.base.errors import HparamError
from hparam.base.messages import figure, printable, skipping_damage
from hparam.review.advice import follow_up
from hparam.review.importance import importances, scored
from hparam.review.report import charts, errors
from hparam.review.study import Study, named_folder, record_of
from hparam.settings.space import LABEL
from hparam.study.folders import StudyFolder
from hparam.study.records import StudyRecord, TrialRecord
from hparam.study.sample import Sample, load_predictions
from hparam.study.trials import Trial, folder_of, history_of, ranked

_MOST_CURVES = 100
_MOST_HEADS = 12


@dataclass(frozen=True, slots=True)
class _Picture:
    title: str
    svg: str


def write_report(study: Study, out: Path) -> Path:
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise HparamError(f"--out is {out}, but a report is one file. End its name in .html.")

    folder, record, best = named_folder(study), record_of(study), study.best
    trials = scored(record, study.trials)
    ends = _seconds_searched(trials)
    settings = record.settings.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    page = _template().render(
        name=study.path.resolve().name,
        summary=study.summary(),
        trials=ranked(study.trials, record.objective),
        best=best,
        custom=list(record.settings.space.custom),
        searched=duration(max(ends.values(), default=0)),
        search_pictures=_search_pictures(record, trials, ends) if trials else [],
        error_pictures=_error_pictures(folder, record, best) if best else [],
        commands=_commands(folder, record, best) if best else {},
        settings=tomli_w.dumps(settings).splitlines(),
        fingerprint=record.fingerprint,
    )
    atomic.write_text(out, page)
    return out


def _template() -> jinja2.Template:
    def as_text(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=as_text,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"figure": figure, "label": LABEL.format_map}
    return environment.get_template("page.html")


def _seconds_searched(trials: list[Trial]) -> dict[int, float]:
    """Return when each trial ended, on a clock that runs only while some trial does."""
    records = [TrialRecord.load(folder_of(trial).record) for trial in trials]
    ends, idle, busy_until = {}, 0.0, 0.0
    for record in sorted(records, key=lambda record: record.started):
        idle += max(record.started - busy_until, 0)
        busy_until = max(busy_until, record.ended)
        ends[record.number] = record.ended - idle
    return ends


def _search_pictures(
    record: StudyRecord, trials: list[Trial], ends: dict[int, float]
) -> list[_Picture]:
    objective, shares = record.objective, importances(record, trials)
    runs = [(trial, history_of(folder_of(trial))) for trial in trials[:_MOST_CURVES]]
    leader, its_history = runs[0]
    pictures = {
        "Best score against time": charts.progress(trials, ends, objective),
        "Learning curves": charts.curves(runs, objective),
        f"How trial {leader.number} trained": (
            charts.training(its_history, objective) if its_history else ""
        ),
        "What sets the best trials apart": charts.importances(shares) if shares else "",
        "Score against size": charts.trade_off(trials, "n_parameters", "weights", objective),
        "Score against latency": charts.trade_off(trials, "latency_ms", "milliseconds", objective),
    }
    return [_Picture(title, svg) for title, svg in pictures.items() if svg]


def _error_pictures(folder: StudyFolder, record: StudyRecord, best: Trial) -> list[_Picture]:
    with skipping_damage(), folder.rebuildable():
        sample = Sample.load(folder.sample, record.data_schema)
        predictions = load_predictions(folder_of(best).predictions)
        heads = zip(record.data_schema.heads, sample.elements, predictions, strict=True)
        return [
            _Picture(f"{name}: {title}", svg)
            for name, elements, predicted in list(heads)[:_MOST_HEADS]
            for title, svg in errors.pictures_of(elements, predicted)
        ]
    return []


def _commands(folder: StudyFolder, record: StudyRecord, best: Trial) -> dict[str, list[str]]:
    export = shlex.join(["hparam", "export", str(folder.path), "--trial", str(best.number)])
    if record.settings.sampler == "grid":
        as_far_as_it = ["--trials", str(best.number + 1), "--set", "prune=false"]
    else:  # The default model comes first, and then the old study's best.
        as_far_as_it = ["--trials", "2" if best.number else "1"]
    again = follow_up(folder, record, "--study", "again", *as_far_as_it)
    return {
        "Publish it": [f"{export} --out served", f"{export} --format onnx"],
        "Predict with it": ["hparam predict served NEW_ROWS --out predictions.csv"],
        "Serve it": [
            "tensorflow_model_server --rest_api_port=8501 --model_name=model "
            '--model_base_path="$PWD/served"',
            "curl --data @served/1/request.json http://127.0.0.1:8501/v1/models/model:predict",
        ],
        "Train it again, with the same seed and rows": [again],
    }
