"""Train one configuration for long, and publish it as it goes."""

import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.cli import options


def configure(parser: ArgumentParser) -> None:
    options.add_study(parser)
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="holds the generations (default: exports/<name>-trained)",
    )
    add("--data", type=Path, help="a data set, or a table with --target (default: the study's)")
    options.add_target(parser)
    add("--trial", type=int, metavar="N", help="train this trial's model (default: the best)")
    add(
        "--from",
        type=Path,
        dest="weights",
        metavar="MODEL",
        help="start from the weights of a study, a trial or an export",
    )
    add("--epochs", type=float, metavar="N", help="passes in all (default: until it converges)")
    add("--time", metavar="10m", help="a time limit for this run")
    add("--follow", action="store_true", default=None, help="keep taking in new data")
    options.add_format(parser)
    options.add_devices(parser)
    options.add_settings(parser)


def run(arguments: Namespace) -> None:
    started = time.time()

    from hparam.longrun.choice import Request
    from hparam.longrun.supervisor import choose_out, run_training
    from hparam.settings.overrides import Overrides, parse_assignments

    flags = {f"train.{name}": getattr(arguments, name) for name in ("epochs", "follow", "format")}
    flags |= {"time": arguments.time, "devices": arguments.devices}
    request = Request(
        study=arguments.study,
        trial=arguments.trial,
        data=arguments.data,
        targets=arguments.target,
        weights=arguments.weights,
        overrides=Overrides.gather(
            arguments.config, parse_assignments(arguments.assignments), flags
        ),
    )
    folder = choose_out(arguments.out, request)
    try:
        run_training(folder, request, started=started)
    except KeyboardInterrupt:
        if folder.exists():
            resume = options.command_again(arguments, "train", "--out", str(folder.out))
            print(f"Stopped. Carry on with: {resume}", file=sys.stderr)
        raise
    print(folder.out)
