"""Run or resume a search."""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hparam.base.messages import figure
from hparam.cli import options, printing
from hparam.cli.printing import print_json, table

if TYPE_CHECKING:
    from hparam.search.opening import Request

_LEADERBOARD_ROWS = 8


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, help="a data set, or a table with --target")
    options.add_target(parser)
    add(
        "--trials",
        type=int,
        metavar="N",
        help="trials in all (default: 50, or any number with --time)",
    )
    add("--time", metavar="10m", help="a time limit for this run")
    add("--study", type=Path, metavar="DIR", help="the study folder (default: studies/<data name>)")
    add(
        "--from",
        type=Path,
        dest="parent",
        metavar="OLD_STUDY",
        help="start from its data, settings and best trials (the study is then OLD_STUDY-next)",
    )
    add("--workers", type=int, metavar="N", help="trials at a time (default: one per core)")
    add("--seed", type=int, metavar="N", help="decides the trials and their training (default: 0)")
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
    started = time.time()

    from hparam.cli import results
    from hparam.cli.live import live_display
    from hparam.review.study import Study
    from hparam.search.opening import Request
    from hparam.search.run import choose_folder, run_search
    from hparam.settings.overrides import Overrides, parse_assignments
    from hparam.study.folders import StudyFolder
    from hparam.study.records import StudyRecord

    flags = {
        name: getattr(arguments, name) for name in ("trials", "time", "workers", "seed", "devices")
    }
    overrides = Overrides.gather(arguments.config, parse_assignments(arguments.assignments), flags)
    parent = StudyFolder.find(arguments.parent) if arguments.parent else None
    request = Request(arguments.data, arguments.target, overrides, parent)
    folder = choose_folder(arguments.study, arguments.data, parent)
    if arguments.overfit:
        if folder.exists() or not (request.data or parent):  # It supplies data and settings.
            request = replace(request, parent=StudyFolder.find(folder.path))
        _check_overfitting(request, as_json=arguments.json)
        return

    cluster = ["--cluster", arguments.cluster] if arguments.cluster else []
    resume = options.command_again(arguments, "search", "--study", str(folder.path), *cluster)
    try:
        with live_display() as watch:
            run_search(
                folder,
                request,
                started=started,
                cluster=arguments.cluster,
                storage=arguments.storage,
                watch=watch,
            )
    except KeyboardInterrupt:
        if folder.exists():
            print(f"Stopped. Carry on with: {resume}", file=sys.stderr)
        raise

    summary = Study(folder).summary()
    if arguments.json:
        print_json(
            {key: value for key, value in summary.items() if key not in ("trials", "ranking")}
        )
        return

    schema = StudyRecord.load(folder.record).data_schema
    if schema.arrays[schema.inputs[0]].columns:
        input_hint = "ROWS.csv"
    else:
        input_hint = "ROWS.npy" if len(schema.served_arrays) == 1 else "ROWS.npz"
    print(f"\n{results.overview(summary, _LEADERBOARD_ROWS)}\n")
    print(results.next_steps(summary, input_hint, resume))


def _check_overfitting(request: "Request", *, as_json: bool) -> None:
    from hparam.search.overfit import check_overfitting, require_memorised

    outcome = check_overfitting(request)
    rows = [
        [name, figure(x.constant_loss, 3), figure(x.loss, 3), "yes" if x.is_memorised else "no"]
        for name, x in outcome.heads.items()
    ]
    with suppress(printing.ReaderGoneError):  # The exit status must still give the verdict.
        if as_json:
            print_json({"memorised": outcome.is_memorised, **outcome.model_dump()})
        else:
            print(table(["head", "constant's loss", "model's loss", "memorised"], rows, "<>><"))

    require_memorised(outcome)
    if not as_json:
        print(
            f"\nThe default model memorised {outcome.n_rows} rows in {outcome.n_steps:,} steps. "
            "If a search scores badly,\nthe problem is hard, or the targets do not belong to "
            "their rows."
        )
