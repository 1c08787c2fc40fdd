"""The public functions. Each mirrors the command of the same name.

What is slow to import, such as Optuna, is imported only by the function that needs it.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from os import PathLike
from pathlib import Path
from time import time as now
from typing import Any, Literal

import pandas as pd
from numpy.typing import NDArray

from hparam.api import arguments as checked
from hparam.api import commands, notebook
from hparam.base import messages
from hparam.base.errors import IS_FROM_PYTHON
from hparam.base.errors import HparamError as HparamError
from hparam.base.export_formats import DEFAULT_FORMAT
from hparam.exporting.locate import FoundModel, find_model
from hparam.review.study import Study as Study
from hparam.review.study import stored_study
from hparam.runs.request import Request
from hparam.study.stored import Trial as Trial

Location = str | PathLike[str]
Source = Location | pd.DataFrame | Mapping[str, Any]
Function = Callable[..., Any] | str
Names = str | int | Sequence[str | int]

log = logging.getLogger(__name__)


@contextmanager
def _from_python(*, quiet: bool = False) -> Iterator[None]:
    """Print what is logged, and have messages name arguments in place of flags."""
    token = IS_FROM_PYTHON.set(True)
    try:
        with messages.to_stderr(quiet=quiet):
            yield
    finally:
        IS_FROM_PYTHON.reset(token)


@_from_python()
def prepare(
    source: Source | Sequence[Source],
    *,
    out: Location,
    target: Names = (),
    validation: Source | None = None,
    test: Source | None = None,
    shape: Mapping[str, int | str | Sequence[int]] | None = None,
    dtype: Mapping[str, str] | None = None,
    drop: Names = (),
    force: bool = False,
    append: bool = False,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write tables or arrays as a data set at `out`, or `append` them to it. Returns its path.

    A source is a file, a folder, a pattern, a DataFrame, or a dict of arrays.
    `shape` and `dtype` describe the rows of raw files, by name.
    `config` is a study file. `settings` overrides it, and its keys may be dotted.
    """
    held_out = {"validation": validation, "test": test}
    description = commands.prepare(
        checked.sources("source", source),
        {name: checked.source(name, x) for name, x in held_out.items() if x is not None},
        checked.path("out", out),
        checked.names("target", target),
        checked.overrides(config, settings, {"read.shapes": shape, "read.dtypes": dtype}),
        drop=checked.names("drop", drop),
        force=force,
        append=append,
    )
    if description:
        for warning in description.warnings:
            log.warning(warning)
    return Path(out)


def search(
    data: Source | tuple[Any, Any] | None = None,
    *,
    trials: int | None = None,
    time: float | str | None = None,
    study: Location | None = None,
    from_study: Study | Location | None = None,
    target: Names = (),
    objective: Function | None = None,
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
    callback: Callable[[Trial], object] | None = None,
    quiet: bool = False,
) -> Study:
    """Run or resume a study until it has `trials` trials in all, or `time` has passed.

    `data` is a data set, or a pair `(X, y)`. With `target`, it may be a table's file, a DataFrame
    or a dict of arrays. `time` is seconds, or text like "10m".
    `objective` is the name of a metric, or a function `(targets, predictions, weights)`.
    `callback` is called with each `Trial` that ends.
    `config` is a study file. `settings` overrides it, and its keys may be dotted.
    `from_study` supplies the data, the settings and its best trials to a new study.
    `model`, `augment`, `hooks` and `losses` are the study file's `code` settings.
    `cluster` is a Dask scheduler's address or a `distributed.Client`.
    `storage` is the URL of a PostgreSQL database. Progress goes to stderr unless `quiet`.
    """
    started = now()  # A time limit counts the imports too.
    from hparam.searching.run import folder_for, run_search

    checked.require("callback", callback, Callable | None, "a function")
    checked.require("storage", storage, str | None, "a URL")
    if not hasattr(cluster, "submit"):  # A Client has it, and Dask may not be installed.
        checked.require("cluster", cluster, str | None, "an address or a distributed.Client")

    given = {"trials": trials, "time": time, "workers": workers, "seed": seed, "devices": devices}
    code = _code(model=model, augment=augment, hooks=hooks, losses=losses)
    code["code.metric" if callable(objective) else "objective"] = objective
    source, targets = checked.labelled(data, checked.names("target", target))
    study, parent = checked.optional_path("study", study), _place("from_study", from_study)

    has_bar = notebook.is_in_notebook() and not quiet
    with _from_python(quiet=quiet or has_bar):
        overrides = checked.overrides(config, settings, given, code)
        if source is None or isinstance(source, Path):
            request = Request(source, targets, overrides, parent)
        else:
            request = Request(None, targets, overrides, parent, rows=source)

        stored = run_search(
            folder_for(request, study),
            request,
            started=started,
            cluster=cluster,
            storage=storage,
            watch=notebook.ProgressBar() if has_bar else lambda _: None,
            callback=callback or (lambda _: None),
        )
    return Study(stored)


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
    refit: bool = False,
    distill: bool = False,
    format: str | None = None,
    devices: str | Sequence[int] | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    model: Function | None = None,
    augment: Function | None = None,
    hooks: Sequence[Function] | None = None,
    losses: Mapping[str, Function] | None = None,
    metric: Function | None = None,
    quiet: bool = False,
) -> Path:
    """Train one model for a long time: a study's best, a trial's, or the one that the settings fix.

    Returns `out`, which holds the numbered generations. A training that is there is resumed.
    The weights start at random, unless `from_model` supplies them. With `refit`, it replays the
    trial's schedule on the training and validation rows. With `distill`, a small model learns to
    imitate the study's. `metric` is a search's own objective. The other arguments are those of the
    command, and of `search`.
    """
    started = now()
    from hparam.longrun.choice import TrainRequest
    from hparam.longrun.supervisor import choose_out, run_training

    checked.require("trial", trial, Real | None, "a trial's number")
    given = {"train.epochs": epochs, "train.follow": follow, "train.format": format}
    code = _code(model=model, augment=augment, hooks=hooks, losses=losses, metric=metric)
    with _from_python(quiet=quiet):
        request = TrainRequest(
            checked.optional_path("data", data),
            checked.names("target", target),
            checked.overrides(config, settings, given, {"time": time, "devices": devices}, code),
            _place("study", study),
            trial=trial,
            weights=_place("from_model", from_model),
            refit=refit,
            distill=distill,
        )
        folder = choose_out(checked.optional_path("out", out), request)
        run_training(folder, request, started=started)
    return folder.out


@_from_python()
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
    from hparam.searching.overfit import check_overfitting, require_memorised

    overrides = checked.overrides(config, settings, _code(model=model, losses=losses))
    targets = checked.names("target", target)
    result = check_overfitting(Request(checked.path("data", data), targets, overrides))
    require_memorised(result)
    return result.model_dump(exclude={"is_memorised"})


@_from_python()
def load_study(study: Location | None = None) -> Study:
    """Read a finished or running study: by default, the only one under `studies/`."""
    return Study(stored_study(checked.optional_path("study", study)))


@_from_python()
def report(study: Study | Location | None = None, *, out: Location | None = None) -> Path:
    """Write one HTML page that needs no network, by default as `report.html` in the study."""
    from hparam.review.report.page import write_report

    stored = stored_study(_study(study))
    return write_report(stored, checked.optional_path("out", out) or stored.path / "report.html")


@_from_python()
def export(
    study: Study | Location | None = None,
    *,
    out: Location | None = None,
    trial: int | Literal["best"] | None = None,
    ensemble: bool = False,
    format: str = DEFAULT_FORMAT,
    threshold: float | None = None,
    force: bool = False,
    if_better: Source | Sequence[Source] | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path | None:
    """Publish a study's model, a trial, a new ensemble or an export as the next version in `out`.

    Returns that version. `out` is `exports/<the study's name>` by default. With `if_better`, the
    model must clearly beat the newest version on those rows, or else the result is None.
    `format` may also be "keras", "onnx", "litert" or "c". `threshold` replaces the one that decides
    between two classes. `force` publishes even if the newest version has other inputs or outputs.
    Of `config` and `settings`, only the `export`, `read` and `code` keys apply.
    """
    if trial != "best":
        checked.require("trial", trial, Real | None, "a trial's number")
    checked.require("threshold", threshold, Real | None, "a probability")
    checked.require("format", format, str, "the name of a format")
    return commands.export(
        _study(study),
        checked.optional_path("out", out),
        checked.overrides(config, settings),
        trial=trial,
        ensemble=ensemble,
        format=format,
        threshold=threshold,
        force=force,
        if_better=[] if if_better is None else checked.sources("if_better", if_better),
    )


class Model:
    """A model that stays loaded. It needs its files no more."""

    path: Path
    """The folder that it was loaded from."""

    def __init__(self, found: FoundModel) -> None:
        self._found = found
        self.path = found.folder.absolute()

    def __repr__(self) -> str:
        return f"<Model: {self._found.name}>"

    @_from_python()
    def predict(
        self,
        source: Source | NDArray[Any] | Sequence[Source],
        *,
        id: Names | None = None,
        interval: float | None = None,
        ahead: bool = False,
        config: Location | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Return one row for each row in, as `hparam.predict` does."""
        from hparam.inference.predictions import Wanted, predict_pieces

        checked.require("interval", interval, Real | None, "a share, like 0.9")
        checked.require("ahead", ahead, bool, "True or False")
        signature = self._found.signature
        id_names = [] if id is None else checked.names("id", id)
        rows: Any = checked.as_table(source) if signature.is_tabular else source
        pieces = predict_pieces(
            self._found,
            [rows] if checked.is_array(rows) else checked.sources("source", rows),
            checked.overrides(config, settings).applied().read,
            Wanted(id_names=id_names, interval=interval, ahead=ahead),
        )
        predictions = pd.concat((each.as_frame() for each in pieces), ignore_index=True)
        if isinstance(rows, pd.DataFrame) and not signature.windows:
            return predictions.set_axis(rows.index)
        return predictions


@_from_python()
def load_model(model: Study | Location) -> Model:
    """Load a study's model or an export's newest version, to predict with it many times."""
    found = _found(model)
    found.load()
    return Model(found)


@_from_python()
def predict(
    model: Study | Location,
    source: Source | NDArray[Any] | Sequence[Source],
    *,
    id: Names | None = None,
    interval: float | None = None,
    ahead: bool = False,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Predict with a study's model or an export's newest version: one row for each row in.

    `source` is anything that `prepare` takes, or one array. A table may also be a dict of columns,
    one row as a dict, or a list of those rows. A DataFrame's index is kept, and so are the columns
    or arrays in `id`. Of `config` and `settings`, only the `read` keys apply.
    With `interval`, such as 0.9, each number gets bounds that hold that share of the targets.
    A model of windows gives one row for each window of a series, and keeps no index. With
    `ahead`, a forecast gives one row for each series and each step after its last target.
    """
    return Model(_found(model)).predict(
        source, id=id, interval=interval, ahead=ahead, config=config, settings=settings
    )


@_from_python()
def evaluate(
    model: Study | Location | Sequence[Study | Location],
    data: Source | Sequence[Source] | None = None,
    *,
    split: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Score a study's model or an export's newest version, as `hparam evaluate --json` does.

    `data` is a data set, by default the study's own, or rows with their targets. A data set's
    `split` is by default the test split, if it has one, and otherwise validation.
    A list of two models is compared on the same rows.
    """
    sources, overrides = _rows_to_score(data, split), checked.overrides(config, settings)
    given: Any = model if isinstance(model, list | tuple) else [model]
    return commands.evaluate([_found(x) for x in given], sources, split, overrides).model_dump()


@_from_python()
def explain(
    model: Study | Location,
    data: Source | Sequence[Source] | None = None,
    *,
    split: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Find how much each input matters, as `hparam explain --json` does.

    `inputs` lists each one's `name`, `importance` and `se`. The arguments are those of `evaluate`.
    """
    from hparam.inference.explanation import explain_model

    sources, overrides = _rows_to_score(data, split), checked.overrides(config, settings)
    return explain_model(_found(model), sources, split, overrides).model_dump()


def _rows_to_score(data: object, split: object) -> list[Any]:
    checked.require("split", split, str | None, "the name of a split")
    return [] if data is None else checked.sources("data", data)


def _found(model: Study | Location) -> FoundModel:
    if isinstance(model, Study):
        return find_model(stored_study(model))
    return find_model(checked.path("model", model))


def _study(study: Study | Location | None) -> Study | Path | None:
    return study if isinstance(study, Study) else checked.optional_path("study", study)


def _place(argument: str, given: Study | Location | None) -> Path | None:
    return given.path if isinstance(given, Study) else checked.optional_path(argument, given)


def _code(**functions: object) -> dict[str, object]:
    return {f"code.{name}": function for name, function in functions.items()}
