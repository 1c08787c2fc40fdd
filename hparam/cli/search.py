"""Run or resume a search."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hparam.base.messages import figure
from hparam.cli import options, printing
from hparam.cli.printing import print_json, table

if TYPE_CHECKING:
    from hparam.api.commands import Overrides

_LEADERBOARD_ROWS = 8


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, help="a data set, or a table with --target")
    options.add_target(parser)
    add(
        "--trials",
        type=int,
        metavar="N",
        help="trials in total (default: 50, or no limit with --time)",
    )
    add("--time", metavar="10m", help="a time limit for this run")
    add("--study", type=Path, metavar="DIR", help="the study folder (default: studies/<data name>)")
    add(
        "--from",
        type=Path,
        dest="parent",
        metavar="OLD_STUDY",
        help="start a new study, OLD_STUDY-next, from this one's data, settings and best trials",
    )
    add("--workers", type=int, metavar="N", help="trials at a time (default: one per core)")
    add("--seed", type=int, metavar="N", help="seeds the trials and their training (default: 0)")
    options.add_devices(parser)
    add("--cluster", metavar="ADDRESS", help="run the trials on this Dask scheduler's workers")
    options.add_storage(parser)
    add(
        "--overfit",
        action="store_true",
        help="only check that the default model can memorise one small batch",
    )
    options.add_settings(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> None:
    from hparam.api import commands
    from hparam.cli import results
    from hparam.cli.live import live_display

    flags = ("trials", "time", "workers", "seed", "devices")
    overrides = options.overrides(arguments, {name: getattr(arguments, name) for name in flags})
    if arguments.overfit:
        _check_overfitting(arguments, overrides)
        return

    def resume_command(study: object) -> str:
        cluster = ["--cluster", arguments.cluster] if arguments.cluster else []
        return options.resume_command(arguments, "search", "--study", str(study), *cluster)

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
            on_interrupt=lambda folder: printing.print_stopped(resume_command(folder)),
        )

    summary = study.summary()
    if arguments.json:
        print_json({key: x for key, x in summary.items() if key not in ("trials", "ranking")})
        return
    print(f"\n{results.overview(summary, _LEADERBOARD_ROWS)}\n")
    resume = resume_command(summary["study"])
    print(results.next_steps(summary, commands.example_input(study), resume))


def _check_overfitting(arguments: Namespace, overrides: "Overrides") -> None:
    from hparam.api import commands

    parent = commands.study_to_overfit(arguments.study, arguments.data, arguments.parent)
    outcome = commands.overfit(arguments.data, arguments.target, overrides, parent=parent)
    rows = [
        [name, figure(x.constant_loss, 3), figure(x.loss, 3), "yes" if x.is_memorised else "no"]
        for name, x in outcome.heads.items()
    ]
    with suppress(printing.ReaderGoneError):  # The exit status must still give the verdict.
        if arguments.json:
            print_json({"memorised": outcome.is_memorised, **outcome.model_dump()})
        else:
            print(table(["head", "constant's loss", "model's loss", "memorised"], rows, "<>><"))

    commands.require_memorised(outcome)
    if not arguments.json:
        print(
            f"\nThe default model memorised {outcome.n_rows} rows in {outcome.n_steps:,} steps. "
            "If a search scores badly,\nthe problem is hard, or the targets do not belong to "
            "their rows."
        )
