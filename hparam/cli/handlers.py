"""One function for each command. It passes the arguments to the API, and prints the result."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter

from hparam.api import commands
from hparam.api.commands import Overrides, parse_assignments
from hparam.base.csv_text import write_csv_rows
from hparam.base.errors import HparamError
from hparam.base.messages import printable, skipping_damage
from hparam.base.records import read_document
from hparam.cli import results
from hparam.cli.description import description_text
from hparam.cli.live import live_display
from hparam.cli.printing import ReaderGoneError, print_json
from hparam.cli.summary import comparison, details, next_steps, overview, scores, stages

if TYPE_CHECKING:
    from hparam.runs.protocol import OverfitResult

Result = TypeVar("Result")


def search(arguments: Namespace) -> None:
    if arguments.source and arguments.data:
        raise HparamError(f"The data is both {arguments.source} and {arguments.data}. Give one.")
    arguments.data = arguments.source or arguments.data
    flags = ("trials", "time", "workers", "seed", "devices", "objective")
    overrides = _overrides(arguments, {name: getattr(arguments, name) for name in flags})
    if arguments.overfit:
        _overfit(arguments, overrides)
        return

    def resume_command(study: object) -> str:
        words = ["search", "--study", study]
        if arguments.cluster:
            words += ["--cluster", arguments.cluster]
        if arguments.storage:
            words += ["--storage", commands.shown_storage(arguments.storage)]
        return _resume_command(arguments, *words)

    with live_display() as watch:
        study = commands.search(
            arguments.study,
            arguments.data,
            arguments.target,
            overrides,
            parent=arguments.parent,
            cluster=arguments.cluster,
            storage=arguments.storage,
            watch=watch,
            on_interrupt=lambda folder: _print_stopped(resume_command(folder)),
        )

    summary = commands.summarise(study)
    if arguments.json:
        _print_json(summary, exclude={"trials", "ranking"})
        return
    print(f"\n{overview(summary, n_rows=8)}\n")
    print(next_steps(summary, commands.example_input(study), resume_command(summary.study)))


def _overfit(arguments: Namespace, overrides: Overrides) -> None:
    def show(result: "OverfitResult") -> None:
        with suppress(ReaderGoneError):  # The exit status must still give the verdict.
            _print(arguments, result, results.overfit)

    parent = commands.study_to_overfit(arguments.study, arguments.data, arguments.parent)
    commands.overfit(arguments.data, arguments.target, overrides, parent=parent, show=show)


def prepare(arguments: Namespace) -> None:
    out = arguments.out or _default_out(arguments.sources[0])
    overrides = _overrides(arguments)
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
    _print(arguments, description or commands.inspect(out, [], overrides), description_text)
    if not arguments.json:
        print(f"\nNext: hparam search --data {shlex.quote(str(out))}")


def _default_out(source: Path) -> Path:
    """Name a data set after its source: `rows.m` for `rows.csv.gz`, and `data.m` for a pattern."""
    name = source.absolute().name.partition(".")[0]
    return Path(f"{name if name and source.exists() else 'data'}.m")


def inspect(arguments: Namespace) -> None:
    description = commands.inspect(arguments.data, arguments.target, _overrides(arguments))
    _print(arguments, description, description_text)


def show(arguments: Namespace) -> None:
    if len(arguments.studies) > 1:
        _compare(arguments)
        return
    study = commands.load_study(arguments.studies[0] if arguments.studies else None)
    number = arguments.trial
    if arguments.csv:
        write_csv_rows(study.leaderboard() if number is None else study.history(number), sys.stdout)
    elif number is None:
        _print(arguments, commands.summarise(study), partial(overview, n_rows=20))
    else:
        trial = commands.trial_details(study, number)
        _print(arguments, trial, details)
        if trial.model and not arguments.json:
            print(f"\n{scores(commands.summarise(study), trial)}")
            with skipping_damage():
                print(f"\n{stages(study.history(number))}")


def _compare(arguments: Namespace) -> None:
    if arguments.csv or arguments.trial is not None:
        raise HparamError("--csv and --trial are for one study. Name only one, or leave them out.")
    _print(arguments, commands.compare(arguments.studies), comparison)


def dashboard(arguments: Namespace) -> None:
    host = arguments.host
    study, serving = commands.dashboard(arguments.study, host, arguments.port, arguments.storage)
    with serving as server:
        with suppress(ReaderGoneError):
            print(f"{study} is at http://{host}:{server.server_port}/ (Ctrl-C to stop)", flush=True)
        server.serve_forever()


def report(arguments: Namespace) -> None:
    print(commands.report(arguments.study, arguments.out))


def export(arguments: Namespace) -> None:
    version = commands.export(
        arguments.study,
        arguments.out,
        trial=arguments.trial,
        ensemble=arguments.ensemble,
        format=arguments.format,
        threshold=arguments.threshold,
        force=arguments.force,
    )
    print(version)


def predict(arguments: Namespace) -> None:
    out, overrides = arguments.out, _overrides(arguments)
    n_rows = commands.predict_file(
        arguments.model,
        arguments.input,
        out,
        overrides,
        ids=arguments.id,
        interval=arguments.interval,
    )
    if out:
        print(f"Wrote {n_rows:,} rows to {out}", file=sys.stderr)


def evaluate(arguments: Namespace) -> None:
    sources = [arguments.data] if arguments.data else []
    found = commands.evaluate(arguments.model, sources, arguments.split, _overrides(arguments))
    _print(arguments, found, results.evaluated)


def explain(arguments: Namespace) -> None:
    sources = [arguments.data] if arguments.data else []
    found = commands.explain(arguments.model, sources, arguments.split, _overrides(arguments))
    _print(arguments, found, results.explained)


def serve(arguments: Namespace) -> None:
    def announce(model: Path, address: str) -> None:
        with suppress(ReaderGoneError):
            print(f"{printable(str(model))} is at {address}:predict (Ctrl-C to stop)", flush=True)

    commands.serve(arguments.model, arguments.host, arguments.port, announce)


def train(arguments: Namespace) -> None:
    flags = {f"train.{name}": getattr(arguments, name) for name in ("epochs", "follow", "format")}
    flags |= {"time": arguments.time, "devices": arguments.devices}
    out = commands.train(
        arguments.study,
        arguments.data,
        arguments.target,
        _overrides(arguments, flags),
        out=arguments.out,
        trial=arguments.trial,
        weights=arguments.weights,
        refit=arguments.refit,
        on_interrupt=lambda out: _print_stopped(_resume_command(arguments, "train", "--out", out)),
    )
    print(out)


def _print(arguments: Namespace, result: Result, as_text: Callable[[Result], str]) -> None:
    if arguments.json:
        _print_json(result)
    else:
        print(as_text(result))


def _print_json(result: object, exclude: set[str] | None = None) -> None:
    """Print a record. Every `--json` comes through here."""
    print_json(TypeAdapter(type(result)).dump_python(result, mode="json", exclude=exclude))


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


def _print_stopped(resume_command: str) -> None:
    print(f"Stopped. Resume with: {printable(resume_command)}", file=sys.stderr)
