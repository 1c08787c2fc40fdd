"""One function for each command. It passes the arguments on, and prints the result.

What is slow to import, such as Optuna or pandas, is imported only by the command that needs it.
"""

import json
import logging
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from hparam.api import commands
from hparam.base.csv_text import write_csv_rows
from hparam.base.errors import HparamError, require_extra
from hparam.base.messages import printable, skipping_damage
from hparam.base.records import read_document
from hparam.base.scratch import scratch_folder
from hparam.cli import results
from hparam.cli.description import description_text
from hparam.cli.live import live_display
from hparam.cli.printing import ReaderGoneError
from hparam.cli.summary import comparison, details, next_steps, overview, scores, stages
from hparam.data.dataset import open_dataset
from hparam.data.locate import is_dataset
from hparam.exporting.locate import find_model
from hparam.profiling.description import describe
from hparam.review.study import Study
from hparam.review.summary import compare, details_of, summarise
from hparam.runs.request import Request
from hparam.settings.overrides import Overrides, parse_assignments
from hparam.study.folders import RunFolder, StudyFolder
from hparam.study.stored import StoredStudy

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_NOT_BETTER = 3


def search(arguments: Namespace) -> None:
    started = time.time()  # A time limit counts the imports too.
    from hparam.searching.run import folder_for, run_search
    from hparam.study.database import shown_storage

    if arguments.source and arguments.data:
        raise HparamError(f"The data is both {arguments.source} and {arguments.data}. Give one.")
    flags = ("trials", "time", "workers", "seed", "devices", "objective")
    overrides = _overrides(arguments, {name: getattr(arguments, name) for name in flags})
    data, parent = arguments.source or arguments.data, arguments.parent
    request = Request(data, arguments.target, overrides, parent)
    folder = folder_for(request, arguments.study)
    if arguments.overfit:  # It takes the settings that the same search would.
        is_new = (data or parent) and not folder.exists()
        _overfit(arguments, request if is_new else replace(request, parent=folder.path))
        return

    cluster, storage = arguments.cluster, arguments.storage
    words = ["search", "--study", folder]
    if cluster:
        words += ["--cluster", cluster]
    if storage:
        words += ["--storage", shown_storage(storage)]
    resume = _resume_command(arguments, *words)
    with _resumable(folder, resume), live_display() as watch:
        study = run_search(
            folder, request, started=started, cluster=cluster, storage=storage, watch=watch
        )

    summary = summarise(study)
    if arguments.json:
        _print_json(summary, exclude={"trials", "ranking"})
        return
    print(f"\n{overview(summary, n_rows=8)}\n")
    print(next_steps(summary, _example_input(study), resume))


def _overfit(arguments: Namespace, request: Request) -> None:
    from hparam.searching.overfit import check_overfitting, require_memorised

    result = check_overfitting(request)
    with suppress(ReaderGoneError):  # The exit status must still give the verdict.
        _print(arguments, result, results.overfit)
    require_memorised(result)


def _example_input(study: StoredStudy) -> str:
    """Name a file of the kind that the study's models predict for."""
    schema = study.record.data_schema
    suffix = "csv" if schema.is_table else "npy" if len(schema.served_arrays) == 1 else "npz"
    return f"STEPS.{suffix} --ahead" if schema.forecasts else f"ROWS.{suffix}"


def prepare(arguments: Namespace) -> None:
    out = arguments.out or _default_out(arguments.sources[0])
    raw = {
        "read.shapes": _by_array("--shape", arguments.shape, "state=16"),
        "read.dtypes": _by_array("--dtype", arguments.dtype, "board=uint8"),
    }
    overrides = _overrides(arguments, raw)
    held_out = {"validation": arguments.validation, "test": arguments.test}
    description = commands.prepare(
        arguments.sources,
        {split: path for split, path in held_out.items() if path},
        out,
        arguments.target,
        overrides,
        drop=arguments.drop,
        force=arguments.force,
        append=arguments.append,
    )
    if description is None:
        description = describe(open_dataset(out, overrides.applied().head_weights))
    _print(arguments, description.model_copy(update={"data": str(out)}), description_text)
    if not arguments.json:
        print(f"\nNext: hparam search --data {shlex.quote(str(out))}")


def _by_array(flag: str, assignments: list[str], example: str) -> dict[str, str] | None:
    """Read the `NAME=VALUE` of each use of a flag."""
    if wrong := [each for each in assignments if "=" not in each]:
        raise HparamError(f"{flag} {wrong[0]!r} names no array. Write it like {flag} {example}.")
    pairs = (each.rpartition("=") for each in assignments)
    return {name.strip(): value.strip() for name, _, value in pairs} or None


def _default_out(source: Path) -> Path:
    """Name a data set after its source: `rows.m` for `rows.csv.gz`, and `data.m` for a pattern."""
    name = source.absolute().name.partition(".")[0]
    return Path(f"{name if name and source.exists() else 'data'}.m")


def inspect(arguments: Namespace) -> None:
    data, targets, settings = arguments.data, arguments.target, _overrides(arguments).applied()
    shown = {"data": str(data)}
    if is_dataset(data) or not targets:
        description = describe(open_dataset(data, settings.head_weights))
    else:
        from hparam.ingest.prepare import dataset

        shown["manifest"] = "its own rows"
        with scratch_folder() as scratch:
            table, out = dataset.Sources([data]), scratch / "data.m"
            description = dataset.prepare(table, out, targets, settings, force=False)
    _print(arguments, description.model_copy(update=shown), description_text)


def show(arguments: Namespace) -> None:
    if len(arguments.studies) > 1:
        _compare(arguments)
        return
    stored = StoredStudy.find(arguments.studies[0] if arguments.studies else None)
    study, number = Study(stored), arguments.trial
    if arguments.csv:
        write_csv_rows(study.leaderboard() if number is None else study.history(number), sys.stdout)
    elif number is None:
        _print(arguments, summarise(stored), partial(overview, n_rows=20))
    else:
        trial = details_of(stored, stored.trial(number))
        _print(arguments, trial, details)
        if trial.model and not arguments.json:
            print(f"\n{scores(summarise(stored), trial)}")
            with skipping_damage():
                print(f"\n{stages(study.history(number))}")


def _compare(arguments: Namespace) -> None:
    if arguments.csv or arguments.trial is not None:
        raise HparamError("--csv and --trial are for one study. Name only one, or leave them out.")
    _print(arguments, compare([StoredStudy.find(path) for path in arguments.studies]), comparison)


def dashboard(arguments: Namespace) -> None:
    from hparam.review.dashboard import dashboard_server

    study = StoredStudy.find(arguments.study)
    with dashboard_server(study, arguments.host, arguments.port, arguments.storage) as server:
        _announce(study.folder.path, f"http://{arguments.host}:{server.server_port}/")
        server.serve_forever()


def report(arguments: Namespace) -> None:
    from hparam.review.report.page import write_report

    study = StoredStudy.find(arguments.study)
    print(write_report(study, arguments.out or study.folder.path / "report.html"))


def export(arguments: Namespace) -> int:
    version = commands.export(
        arguments.model,
        arguments.out,
        _overrides(arguments),
        trial=arguments.trial,
        ensemble=arguments.ensemble,
        format=arguments.format,
        threshold=arguments.threshold,
        force=arguments.force,
        if_better=[arguments.if_better] if arguments.if_better else [],
    )
    if version is None:
        return _NOT_BETTER
    print(version)
    return 0


def _say_which(*paths: Path) -> None:
    """Say which model each study among the paths stands for."""
    for path in paths:
        if StudyFolder(path).exists():
            log.info(f"The model is {find_model(path).name}.")


def predict(arguments: Namespace) -> None:
    from hparam.inference.predictions import Wanted
    from hparam.inference.writers import predict_file

    model, out = find_model(arguments.model), arguments.out
    reading = _overrides(arguments).applied().read
    wanted = Wanted(id_names=arguments.id, interval=arguments.interval, ahead=arguments.ahead)
    n_rows = predict_file(model, arguments.input, out, reading, wanted)
    _say_which(arguments.model)
    if out:
        print(f"Wrote {n_rows:,} rows to {out}", file=sys.stderr)


def evaluate(arguments: Namespace) -> None:
    paths = [path for path in (arguments.model, arguments.other) if path]
    models, sources = list(map(find_model, paths)), [arguments.data] if arguments.data else []
    found = commands.evaluate(models, sources, arguments.split, _overrides(arguments))
    _say_which(*paths)
    _print(arguments, found, results.evaluated)


def explain(arguments: Namespace) -> None:
    from hparam.inference.explanation import explain_model

    model, sources = find_model(arguments.model), [arguments.data] if arguments.data else []
    found = explain_model(model, sources, arguments.split, _overrides(arguments))
    _say_which(arguments.model)
    _print(arguments, found, results.explained)


def serve(arguments: Namespace) -> None:
    require_extra("serve", ["starlette", "uvicorn"], "hparam serve")
    from hparam.serving import server

    def announce(model: Path, address: str) -> None:
        _say_which(arguments.model)
        _announce(model, f"{address}:predict")

    server.serve(arguments.model, arguments.host, arguments.port, announce)


def train(arguments: Namespace) -> None:
    started = time.time()
    from hparam.longrun.choice import TrainRequest
    from hparam.longrun.supervisor import choose_out, run_training

    flags = {f"train.{name}": getattr(arguments, name) for name in ("epochs", "follow", "format")}
    flags |= {"time": arguments.time, "devices": arguments.devices}
    request = TrainRequest(
        arguments.data,
        arguments.target,
        _overrides(arguments, flags),
        arguments.study,
        trial=arguments.trial,
        weights=arguments.weights,
        refit=arguments.refit,
        distill=arguments.distill,
    )
    folder = choose_out(arguments.out, request)
    with _resumable(folder, _resume_command(arguments, "train", "--out", folder)):
        run_training(folder, request, started=started)
    print(folder)


def _announce(served: Path, address: str) -> None:
    with suppress(ReaderGoneError):
        print(f"{printable(str(served))} is at {address} (Ctrl-C to stop)", flush=True)


def _print(arguments: Namespace, result: Result, as_text: Callable[[Result], str]) -> None:
    if arguments.json:
        _print_json(result)
    else:
        print(as_text(result))


def _print_json(result: object, exclude: set[str] | None = None) -> None:
    """Print a record. Every `--json` comes through here."""
    document = TypeAdapter(type(result)).dump_python(result, mode="json", exclude=exclude)
    print(json.dumps(document, indent=2, allow_nan=False))


def _overrides(arguments: Namespace, flags: dict[str, Any] | None = None) -> Overrides:
    """Combine `--config`, `--set`, and the flags that stand for settings."""
    return Overrides.gather(arguments.config, parse_assignments(arguments.assignments), flags or {})


def _resume_command(arguments: Namespace, *words: object) -> str:
    """Return the command that resumes a run. Only the user's functions must be named again."""
    command = ["hparam", *map(str, words)]
    if arguments.config and "code" in read_document(arguments.config):
        command += ["--config", str(arguments.config)]
    for assignment in arguments.assignments:
        if assignment.startswith("code"):
            command += ["--set", assignment]
    return shlex.join(command)


@contextmanager
def _resumable(folder: RunFolder, resume_command: str) -> Iterator[None]:
    """Say how to resume a run that is interrupted after it has been created."""
    try:
        yield
    except KeyboardInterrupt:
        if folder.exists():
            print(f"Stopped. Resume with: {printable(resume_command)}", file=sys.stderr)
        raise
