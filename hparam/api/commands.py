"""What each command does, for the command line and for the public functions alike.

Each imports what it needs when it runs, so that no command waits for another's libraries.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hparam.base.errors import HparamError, option, require_extra
from hparam.base.export_formats import DEFAULT_FORMAT
from hparam.settings.overrides import Overrides as Overrides
from hparam.settings.overrides import parse_assignments as parse_assignments
from hparam.study.folders import RunFolder

if TYPE_CHECKING:
    from wsgiref.simple_server import WSGIServer

    from hparam.exporting.locate import FoundModel
    from hparam.inference.evaluation import Evaluation
    from hparam.inference.explanation import Explained
    from hparam.inference.predictions import Predictor
    from hparam.ingest.sources import Source
    from hparam.profiling.description import Description
    from hparam.review.comparison import Comparison
    from hparam.review.study import Study
    from hparam.review.summary import Summary, TrialDetails
    from hparam.runs.protocol import OverfitResult
    from hparam.searching.status import Watcher
    from hparam.study.stored import StoredStudy, Trial

OnInterrupt = Callable[[Path], None]
"""Called with the folder to resume from, if a run is interrupted once that exists."""


def prepare(
    sources: Sequence[Source],
    held_out: dict[str, Source],
    out: Path,
    targets: list[str],
    overrides: Overrides,
    *,
    drop: list[str],
    force: bool,
    append: bool,
) -> Description | None:
    """Write a data set and describe it. An append checks only its own rows, and returns None."""
    from hparam.ingest.prepare import dataset

    if append and force:
        raise HparamError(
            f"{option('append', True)} adds to a data set, and {option('force', True)} replaces "
            "it. Give only one."
        )
    given = dataset.Sources(sources, held_out)
    settings = overrides.applied()
    if append:
        dataset.append(given, out, settings)
        return None

    settings = settings.model_copy(update={"prepare": settings.prepare.dropping(drop)})
    description = dataset.prepare(given, out, targets, settings, force=force)
    return description.model_copy(update={"data": str(out)})


def inspect(data: Path, targets: list[str], overrides: Overrides) -> Description:
    """Check every value of a data set, or of a table with `targets`, and describe it."""
    from hparam.data.dataset import open_dataset
    from hparam.data.locate import is_dataset
    from hparam.profiling.description import describe

    settings = overrides.applied()
    if is_dataset(data) or not targets:
        description = describe(open_dataset(data, settings.head_weights))
        return description.model_copy(update={"data": str(data)})

    from hparam.ingest.prepare import dataset

    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "data.m")
        description = dataset.prepare(dataset.Sources([data]), out, targets, settings, force=False)
    return description.model_copy(update={"data": str(data), "manifest": "its own rows"})


def search(
    study: Path | None,
    data: Source | None,
    targets: list[str],
    overrides: Overrides,
    *,
    parent: Path | None,
    cluster: Any,
    storage: str | None,
    watch: Watcher = lambda _: None,
    callback: Callable[[Trial], object] = lambda _: None,
    on_interrupt: OnInterrupt = lambda _: None,
) -> Study:
    """Run or resume a search, and return its study."""
    started = time.time()  # A time limit counts the imports too.
    from hparam.review.study import Study
    from hparam.runs.request import Request
    from hparam.searching.run import choose_folder, folder_for_rows, run_search

    if data is None or isinstance(data, Path):
        request = Request(data, targets, overrides, parent)
        folder = choose_folder(study, data, parent)
    else:
        request = Request(None, targets, overrides, parent, rows=data)
        folder = choose_folder(study, None, parent) if study or parent else folder_for_rows(request)

    with _resumable(folder, on_interrupt):
        stored = run_search(
            folder,
            request,
            started=started,
            cluster=cluster,
            storage=storage,
            watch=watch,
            callback=callback,
        )
    return Study(stored)


def shown_storage(storage: str) -> str:
    """Return a database's URL without its password."""
    from hparam.study import database

    return database.shown_storage(storage)


def overfit(
    data: Path | None,
    targets: list[str],
    overrides: Overrides,
    *,
    parent: Path | None = None,
    show: Callable[[OverfitResult], None] = lambda _: None,
) -> OverfitResult:
    """Train the default model on one small batch, and raise HparamError unless it memorises that.

    `parent` is a study that supplies the data and the settings. `show` gets the result either way.
    """
    from hparam.runs.request import Request
    from hparam.searching.overfit import check_overfitting, require_memorised

    result = check_overfitting(Request(data, targets, overrides, parent))
    show(result)
    require_memorised(result)
    return result


def study_to_overfit(study: Path | None, data: Path | None, parent: Path | None) -> Path | None:
    """Return the study whose settings the same `search` would use, if there is one."""
    from hparam.searching.run import choose_folder

    folder = choose_folder(study, data, parent)
    is_new = (data or parent) and not folder.exists()
    return parent if is_new else folder.path


def train(
    study: Path | None,
    data: Path | None,
    targets: list[str],
    overrides: Overrides,
    *,
    out: Path | None,
    trial: int | None,
    weights: Path | None,
    refit: bool,
    on_interrupt: OnInterrupt = lambda _: None,
) -> Path:
    """Run or resume a long training, and return the folder of its generations."""
    started = time.time()
    from hparam.longrun.choice import TrainRequest
    from hparam.longrun.supervisor import choose_out, run_training

    request = TrainRequest(
        data, targets, overrides, study, trial=trial, weights=weights, refit=refit
    )
    folder = choose_out(out, request)
    with _resumable(folder, on_interrupt):
        run_training(folder, request, started=started)
    return folder.out


def load_study(study: Study | Path | None) -> Study:
    """Read the study at a path, or else the only one under `studies/`."""
    from hparam.review.study import Study

    return Study(_stored(study))


def summarise(study: Study) -> Summary:
    from hparam.review import summary

    return summary.summarise(_stored(study))


def trial_details(study: Study, number: int) -> TrialDetails:
    from hparam.review.summary import details_of

    stored = _stored(study)
    return details_of(stored, stored.trial(number))


def compare(studies: Sequence[Path]) -> Comparison:
    """Return several studies' summaries, and whether they share their data and their split."""
    from hparam.review import comparison

    return comparison.compare([_stored(study) for study in studies])


def example_input(study: Study) -> str:
    """Name a file of the kind that the study's models predict for."""
    schema = _stored(study).record.data_schema
    if schema.is_table:
        return "ROWS.csv"
    return "ROWS.npy" if len(schema.served_arrays) == 1 else "ROWS.npz"


def dashboard(
    study: Path | None, host: str, port: int, storage: str | None
) -> tuple[Path, AbstractContextManager[WSGIServer]]:
    """Return a study's folder, and a context in which its dashboard is listening."""
    from hparam.review.dashboard import dashboard_server

    stored = _stored(study)
    return stored.folder.path, dashboard_server(stored, host, port, storage)


def report(study: Study | Path | None, out: Path | None) -> Path:
    """Write a study's report, by default into its folder."""
    from hparam.review.report.page import write_report

    stored = _stored(study)
    return write_report(stored, out or stored.folder.path / "report.html")


def export(
    study: Study | Path | None,
    out: Path | None,
    *,
    trial: int | None,
    ensemble: bool,
    format: str,
    threshold: float | None,
    force: bool,
) -> Path:
    """Publish a trial or the ensemble as the next version in `out`, and return that version."""
    from hparam.exporting import formats
    from hparam.exporting.bundles import ensemble_bundle, trial_bundle
    from hparam.exporting.publishing import publish, require_same_requests

    if ensemble and trial is not None:
        raise HparamError(
            f"{option('trial', trial)} and {option('ensemble', True)} each choose what to export. "
            "Give only one."
        )
    kind = formats.named(format)
    stored = _stored(study)

    # TensorFlow Serving cannot load a version of another format, so each format has a folder.
    name = stored.name if format == DEFAULT_FORMAT else f"{stored.name}-{format}"
    out = out or Path("exports", name)
    if ensemble:
        bundle = ensemble_bundle(stored, threshold)
    else:
        bundle = trial_bundle(stored, trial, threshold)
    if not force:
        require_same_requests(bundle.card.signature, out)
    return publish(bundle, kind, out)


def predictor(model: Study | Path) -> Predictor:
    """Return a study's best model or an export's newest version, ready to be given rows."""
    from hparam.inference.predictions import Predictor

    return Predictor(_found(model))


def predict_file(
    model: Path,
    source: Path,
    out: Path | None,
    overrides: Overrides,
    *,
    ids: list[str],
    interval: float | None,
) -> int:
    """Write predictions to `out`, or else print them as CSV. Return the number of rows."""
    from hparam.inference import writers

    return writers.predict_file(_found(model), source, out, overrides.applied().read, ids, interval)


def evaluate(
    model: Study | Path, sources: Sequence[Source], split: str | None, overrides: Overrides
) -> Evaluation:
    from hparam.inference import evaluation

    return evaluation.evaluate(_found(model), sources, split, overrides)


def explain(
    model: Study | Path, sources: Sequence[Source], split: str | None, overrides: Overrides
) -> Explained:
    from hparam.inference.explanation import explain_model

    return explain_model(_found(model), sources, split, overrides)


def serve(model: Path, host: str, port: int, announce: Callable[[Path, str], None]) -> None:
    """Answer requests until interrupted. `announce` gets the model and its address."""
    require_extra("serve", ["starlette", "uvicorn"], "hparam serve")
    from hparam.serving import server

    server.serve(model, host, port, announce)


def _found(model: Study | Path) -> FoundModel:
    from hparam.exporting.locate import find_model

    return find_model(model if isinstance(model, Path) else _stored(model))


def _stored(study: Study | Path | None) -> StoredStudy:
    from hparam.review.study import stored_study

    return stored_study(study)


@contextmanager
def _resumable(folder: RunFolder, on_interrupt: OnInterrupt) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if folder.exists():
            on_interrupt(folder.out)
        raise
