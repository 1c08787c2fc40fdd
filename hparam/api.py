"""The public functions. Each mirrors the command of the same name."""

import time as clock
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from hparam.core import messages
from hparam.core.errors import HparamError as HparamError
from hparam.core.overrides import Overrides
from hparam.core.study_folder import StudyFolder
from hparam.data.preparing import prepare as preparing
from hparam.longrun.choice import Request as TrainingRequest
from hparam.longrun.supervisor import choose_out, run_training
from hparam.review.models import ensemble_bundle, find_model, trial_bundle
from hparam.review.study import Study as Study
from hparam.serving import formats
from hparam.serving.evaluation import evaluate_model
from hparam.serving.predictions import predict_pieces
from hparam.serving.publishing import publish
from hparam.tuning.opening import Request
from hparam.tuning.overfit import check_overfitting, require_memorised
from hparam.tuning.search import choose_folder, run_search
from hparam.tuning.trials import Trial as Trial

Location = str | PathLike[str]
Source = Location | pd.DataFrame | Mapping[str, NDArray[Any]]
Function = Callable[..., Any] | str


def prepare(
    source: Source | Sequence[Source],
    *,
    out: Location,
    target: str | Sequence[str] = (),
    validation: Source | None = None,
    test: Source | None = None,
    drop: str | Sequence[str] = (),
    force: bool = False,
    append: bool = False,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write tables or arrays as a data set at `out`, or `append` them to it. Returns its path.

    A source is a file, a folder, a pattern, a DataFrame, or a dict of arrays.
    `config` is a study file. `settings` is laid over it, and its keys may be dotted.
    """
    chosen = Overrides.gather(_path(config), settings or {}).applied()
    chosen = chosen.model_copy(update={"prepare": chosen.prepare.dropping(_names(drop))})

    main = source if isinstance(source, list | tuple) else [source]
    held_out = {"validation": validation, "test": test}
    sources = preparing.Sources(
        [_source(each) for each in main],
        {split: _source(each) for split, each in held_out.items() if each is not None},
    )
    if not sources.main or (append and force):
        raise HparamError("Give a source, and at most one of --append and --force.")

    with messages.to_stderr():
        if append:
            preparing.append(sources, Path(out), chosen)
        else:
            preparing.prepare(sources, Path(out), _names(target), chosen, force=force)
    return Path(out)


def search(
    data: Location | None = None,
    *,
    trials: int | None = None,
    time: float | str | None = None,
    study: Location | None = None,
    from_study: Study | Location | None = None,
    target: str | Sequence[str] = (),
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
    overrides = Overrides.gather(_path(config), settings or {}, given, code)
    earlier = _place(from_study)
    parent = StudyFolder.find(earlier) if earlier else None
    folder = choose_folder(_path(study), _path(data), parent)

    with messages.to_stderr(quiet=quiet):
        run_search(
            folder,
            Request(_path(data), _names(target), overrides, parent),
            started=started,
            cluster=cluster,
            storage=storage,
        )
    return Study(folder)


def train(
    study: Study | Location | None = None,
    *,
    out: Location | None = None,
    data: Location | None = None,
    target: str | Sequence[str] = (),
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
        study=_place(study),
        trial=trial,
        data=_path(data),
        targets=_names(target),
        weights=_place(from_model),
        overrides=Overrides.gather(
            _path(config), settings or {}, given, {"time": time, "devices": devices}, code
        ),
    )
    folder = choose_out(_path(out), request)
    with messages.to_stderr(quiet=quiet):
        run_training(folder, request, started=started)
    return folder.out


def overfit(
    data: Location,
    *,
    target: str | Sequence[str] = (),
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    model: Function | None = None,
    losses: Mapping[str, Function] | None = None,
) -> dict[str, Any]:
    """Train the default model on one small batch, and return how far each head's loss fell.

    Raises HparamError, with the likely cause, if the model cannot memorise the batch.
    """
    overrides = Overrides.gather(_path(config), settings or {}, _code(model=model, losses=losses))
    with messages.to_stderr():
        outcome = check_overfitting(Request(_path(data), _names(target), overrides))
    require_memorised(outcome)
    return outcome.model_dump()


def load_study(study: Location | None = None) -> Study:
    """Read a finished or running study: by default, the only one under `studies/`."""
    return Study(StudyFolder.find(_path(study)))


def report(study: Study | Location | None = None, *, out: Location | None = None) -> Path:
    """Write one HTML page that needs no network, by default as `report.html` in the study."""
    from hparam.review.report.page import write_report  # Only a report waits for matplotlib.

    loaded = study if isinstance(study, Study) else load_study(study)
    return write_report(loaded, _path(out) or loaded.path / "report.html")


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
    kind, loaded = formats.named(format), study if isinstance(study, Study) else load_study(study)

    # TensorFlow Serving would stumble over a version of another format.
    name = loaded.path.resolve().name + ("" if format == "savedmodel" else f"-{format}")
    bundle = ensemble_bundle(loaded) if ensemble else trial_bundle(loaded, trial)
    return publish(bundle, kind, _path(out) or Path("exports", name))


def predict(
    model: Study | Location,
    source: Source | NDArray[Any],
    *,
    id: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Predict with a study's best trial or an export's newest version: one row for each row in.

    `source` is anything that `prepare` takes, or one array. A DataFrame's index is kept, and so is
    the column or array that `id` names. Of `config` and `settings`, only the `read` keys apply.
    """
    found = find_model(model if isinstance(model, Study) else Path(model))
    reading = Overrides.gather(_path(config), settings or {}).applied().read
    with messages.to_stderr():
        rows = Path(source) if isinstance(source, str | PathLike) else source
        pieces = predict_pieces(found.folder, rows, reading, id)
        predictions = pd.concat((piece.as_frame() for piece in pieces), ignore_index=True)
    return predictions.set_axis(source.index) if isinstance(source, pd.DataFrame) else predictions


def evaluate(
    model: Study | Location,
    data: Source | None = None,
    *,
    split: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Score a study's best trial or an export's newest version, as `hparam evaluate --json` does.

    `data` is a data set, by default the study's own, or rows with their targets. A data set's
    `split` is by default the test split, if it has one, and otherwise validation.
    """
    found = find_model(model if isinstance(model, Study) else Path(model))
    reading = Overrides.gather(_path(config), settings or {}).applied().read
    rows = found.own_data() if data is None else _source(data)
    with messages.to_stderr():
        scores = evaluate_model(found.folder, found.card(), rows, split, reading)
    return {"model": str(found.folder), **scores}


def _path(location: Location | None) -> Path | None:
    if not isinstance(location, str | PathLike | None):
        raise HparamError(
            f"Expected a path, not a {type(location).__name__}. "
            "To search data that is in memory, write it with hparam.prepare first."
        )
    return None if location is None else Path(location)


def _place(location: Study | Location | None) -> Path | None:
    return location.path if isinstance(location, Study) else _path(location)


def _code(**functions: object) -> dict[str, object]:
    return {f"code.{name}": function for name, function in functions.items()}


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _source(source: object) -> Path | pd.DataFrame | Mapping[str, NDArray[Any]]:
    if isinstance(source, str | PathLike):
        return Path(source)
    if isinstance(source, pd.DataFrame | Mapping):
        return source
    raise HparamError(
        f"Expected a path, a DataFrame or arrays by name, not a {type(source).__name__}. "
        'Pass arrays like {"x": x, "y": y}.'
    )
