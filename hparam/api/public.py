"""The public functions. Each mirrors the command of the same name."""

import functools
import inspect
import logging
import time as clock
from collections.abc import Callable, Mapping, Sequence, Sized
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import pandas as pd
from numpy.typing import NDArray

from hparam.api.arguments import in_python_words, names_of, path_of, require
from hparam.base import messages
from hparam.base.errors import HparamError as HparamError
from hparam.export import formats
from hparam.export.publishing import publish
from hparam.inference.evaluation import evaluate_model
from hparam.inference.predictions import predict_pieces
from hparam.ingest.prepare import dataset as preparing
from hparam.ingest.sources import Source as RowSource
from hparam.longrun.choice import Request as TrainingRequest
from hparam.longrun.supervisor import choose_out, run_training
from hparam.review.models import ensemble_bundle, find_model, trial_bundle
from hparam.review.study import Study as Study
from hparam.search.opening import Request
from hparam.search.overfit import check_overfitting, require_memorised
from hparam.search.run import choose_folder, run_search
from hparam.settings.overrides import Overrides
from hparam.study.folders import StudyFolder
from hparam.study.trials import Trial as Trial

Location = str | PathLike[str]
Source = Location | pd.DataFrame | Mapping[str, NDArray[Any]]
Function = Callable[..., Any] | str
Names = str | int | Sequence[str | int]

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

log = logging.getLogger(__name__)

_SOURCE_TYPES = (str, PathLike, pd.DataFrame, Mapping)


def _public(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Print what a function logs, and have its messages name arguments in place of flags."""
    reword = functools.partial(in_python_words, parameters=inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with messages.to_stderr(quiet=bool(kwargs.get("quiet")), reword=reword):
            return function(*args, **kwargs)

    return call


@_public
def prepare(
    source: Source | Sequence[Source],
    *,
    out: Location,
    target: Names = (),
    validation: Source | None = None,
    test: Source | None = None,
    drop: Names = (),
    force: bool = False,
    append: bool = False,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write tables or arrays as a data set at `out`, or `append` them to it. Returns its path.

    A source is a file, a folder, a pattern, a DataFrame, or a dict of arrays.
    `config` is a study file. `settings` is laid over it, and its keys may be dotted.
    """
    held_out = {"validation": validation, "test": test}
    sources = preparing.Sources.of(
        _sources("source", source),
        **{name: None if x is None else _source(name, x) for name, x in held_out.items()},
    )
    description = preparing.write(
        sources,
        path_of("out", out),
        names_of("target", target),
        _overrides(config, settings).applied(),
        drop=names_of("drop", drop),
        force=force,
        appends=append,
    )
    for warning in description["warnings"] if description else ():
        log.warning(warning)
    return Path(out)


@_public
def search(
    data: Location | None = None,
    *,
    trials: int | None = None,
    time: float | str | None = None,
    study: Location | None = None,
    from_study: Study | Location | None = None,
    target: Names = (),
    workers: int | None = None,
    seed: int | None = None,
    devices: str | Sequence[int] | None = None,
    cluster: Any = None,
    storage: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    model: Function | None = None,
    augment: Function | None = None,
    hooks: Sequence[Function] | None = None,
    losses: Mapping[str, Function] | None = None,
    quiet: bool = False,
) -> Study:
    """Run or resume a study until it has `trials` trials in all, or `time` has passed.

    `data` is a data set, or a table with `target`. `time` is seconds, or text like "10m".
    `config` is a study file. `settings` is laid over it, and its keys may be dotted.
    `from_study` supplies the data, the settings and its best trials to a new study.
    `model`, `augment`, `hooks` and `losses` are the study file's `code` settings.
    `cluster` is a Dask scheduler's address or a `distributed.Client`.
    `storage` is the URL of a PostgreSQL database. Progress goes to stderr unless `quiet`.
    """
    started = clock.time()
    given = {"trials": trials, "time": time, "workers": workers, "seed": seed, "devices": devices}
    code = _code(model=model, augment=augment, hooks=hooks, losses=losses)
    overrides = _overrides(config, settings, given, code)
    earlier = _place("from_study", from_study)
    parent = StudyFolder.find(earlier) if earlier else None
    folder = choose_folder(_path("study", study), _path("data", data), parent)
    require("storage", storage, str | None, "a URL")
    if not hasattr(cluster, "submit"):  # A Client, whose package may not be installed.
        require("cluster", cluster, str | None, "an address or a distributed.Client")

    request = Request(_path("data", data), names_of("target", target), overrides, parent)
    run_search(folder, request, started=started, cluster=cluster, storage=storage)
    return Study(folder)


@_public
def train(
    study: Study | Location | None = None,
    *,
    out: Location | None = None,
    data: Location | None = None,
    target: Names = (),
    trial: int | None = None,
    from_model: Study | Location | None = None,
    epochs: float | None = None,
    time: float | str | None = None,
    follow: bool | None = None,
    format: str | None = None,
    devices: str | Sequence[int] | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    model: Function | None = None,
    augment: Function | None = None,
    hooks: Sequence[Function] | None = None,
    losses: Mapping[str, Function] | None = None,
    quiet: bool = False,
) -> Path:
    """Train a study's best model, a trial's or that of the settings, or carry on with `out`.

    Returns `out`, which holds the numbered generations. `from_model` supplies the first weights.
    The other arguments are those of the command, and of `search`.
    """
    started = clock.time()
    given = {"train.epochs": epochs, "train.follow": follow, "train.format": format}
    code = _code(model=model, augment=augment, hooks=hooks, losses=losses)
    request = TrainingRequest(
        study=_place("study", study),
        trial=_trial_number(trial),
        data=_path("data", data),
        targets=names_of("target", target),
        weights=_place("from_model", from_model),
        overrides=_overrides(config, settings, given, {"time": time, "devices": devices}, code),
    )
    folder = choose_out(_path("out", out), request)
    run_training(folder, request, started=started)
    return folder.out


@_public
def overfit(
    data: Location,
    *,
    target: Names = (),
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    model: Function | None = None,
    losses: Mapping[str, Function] | None = None,
) -> dict[str, Any]:
    """Train the default model on one small batch, and return how far each head's loss fell.

    Raises HparamError, with the likely cause, if the model cannot memorise the batch.
    """
    overrides = _overrides(config, settings, _code(model=model, losses=losses))
    outcome = check_overfitting(Request(_path("data", data), names_of("target", target), overrides))
    require_memorised(outcome)
    return outcome.model_dump()


@_public
def load_study(study: Location | None = None) -> Study:
    """Read a finished or running study: by default, the only one under `studies/`."""
    return Study(StudyFolder.find(_path("study", study)))


@_public
def report(study: Study | Location | None = None, *, out: Location | None = None) -> Path:
    """Write one HTML page that needs no network, by default as `report.html` in the study."""
    from hparam.review.report.page import write_report  # Only a report waits for matplotlib.

    loaded = study if isinstance(study, Study) else load_study(study)
    return write_report(loaded, _path("out", out) or loaded.path / "report.html")


@_public
def export(
    study: Study | Location | None = None,
    *,
    out: Location | None = None,
    trial: int | None = None,
    ensemble: bool = False,
    format: str = "savedmodel",
) -> Path:
    """Publish the best trial, the given one or an ensemble as the next version in `out`.

    Returns that version. `out` is `exports/<the study's name>` by default.
    `format` may also be "keras", "onnx" or "litert".
    """
    if ensemble and trial is not None:
        raise HparamError("An export is one --trial or the --ensemble. Ask for only one of them.")
    require("format", format, str, "the name of a format")
    kind, loaded = formats.named(format), study if isinstance(study, Study) else load_study(study)

    # TensorFlow Serving would stumble over a version of another format.
    name = loaded.path.resolve().name + ("" if format == "savedmodel" else f"-{format}")
    bundle = ensemble_bundle(loaded) if ensemble else trial_bundle(loaded, _trial_number(trial))
    return publish(bundle, kind, _path("out", out) or Path("exports", name))


@_public
def predict(
    model: Study | Location,
    source: Source | NDArray[Any] | Sequence[Source],
    *,
    id: str | int | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Predict with a study's best trial or an export's newest version: one row for each row in.

    `source` is anything that `prepare` takes, or one array. A DataFrame's index is kept, and so is
    the column or array that `id` names. Of `config` and `settings`, only the `read` keys apply.
    """
    found = find_model(model if isinstance(model, Study) else path_of("model", model))
    reading = _overrides(config, settings).applied().read
    require("id", id, str | Integral | None, "the name of one column or array")

    is_list = isinstance(source, list | tuple) and all(isinstance(x, _SOURCE_TYPES) for x in source)
    is_array = not (is_list or isinstance(source, _SOURCE_TYPES)) and isinstance(source, Sized)
    given: Sequence[Any] = [source] if is_array else _sources("source", source)
    id_name = None if id is None else str(id)
    pieces = predict_pieces(found.folder, found.statistics(), given, reading, id_name)
    predictions = pd.concat((piece.as_frame() for piece in pieces), ignore_index=True)
    return predictions.set_axis(source.index) if isinstance(source, pd.DataFrame) else predictions


@_public
def evaluate(
    model: Study | Location,
    data: Source | Sequence[Source] | None = None,
    *,
    split: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Score a study's best trial or an export's newest version, as `hparam evaluate --json` does.

    `data` is a data set, by default the study's own, or rows with their targets. A data set's
    `split` is by default the test split, if it has one, and otherwise validation.
    """
    found = find_model(model if isinstance(model, Study) else path_of("model", model))
    reading = _overrides(config, settings).applied().read
    require("split", split, str | None, "the name of a split")

    given = [found.own_data()] if data is None else _sources("data", data)
    scores = evaluate_model(found.folder, found.card(), given, split, reading)
    return {"model": str(found.folder), **scores}


def _path(name: str, location: Location | None) -> Path | None:
    return None if location is None else path_of(name, location)


def _place(name: str, location: Study | Location | None) -> Path | None:
    return location.path if isinstance(location, Study) else _path(name, location)


def _trial_number(trial: int | None) -> int | None:
    require("trial", trial, Real | None, "a trial's number")
    return trial


def _overrides(
    config: Location | None, settings: Mapping[str, Any] | None, *layers: Mapping[str, Any]
) -> Overrides:
    require("settings", settings, Mapping | None, 'a dict, like {"schedule.patience": 5}')
    for key in settings or {}:
        require("A key of settings", key, str, "text")
    return Overrides.gather(_path("config", config), settings or {}, *layers)


def _code(**functions: object) -> dict[str, object]:
    return {f"code.{name}": function for name, function in functions.items()}


def _sources(name: str, given: object) -> list[RowSource]:
    several = given if isinstance(given, list | tuple) else [given]
    if not several:
        raise HparamError(f"{name}= is an empty list. Give at least one source of rows.")
    return [_source(name, each) for each in several]


def _source(name: str, source: Any) -> RowSource:
    require(name, source, _SOURCE_TYPES, 'a path, a DataFrame, or arrays like {"x": x, "y": y}')
    return source if isinstance(source, pd.DataFrame | Mapping) else Path(source)
