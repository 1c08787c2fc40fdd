"""Train one model for a long time, and publish versions of it as it improves."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.cli import options, printing


def configure(parser: ArgumentParser) -> None:
    options.add_study(parser)
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder of numbered generations (default: exports/<name>-trained)",
    )
    add("--data", type=Path, help="a data set, or a table with --target (default: the study's)")
    options.add_target(parser)
    add("--trial", type=int, metavar="N", help="train this trial's model (default: the best)")
    add(
        "--from",
        type=Path,
        dest="weights",
        metavar="MODEL",
        help="start from the weights of a study, a trial or an export (default: random)",
    )
    add("--epochs", type=float, metavar="N", help="epochs in total (default: until it converges)")
    add("--time", metavar="10m", help="a time limit for this run")
    add("--follow", action="store_true", default=None, help="keep taking in new data")
    options.add_format(parser)
    options.add_devices(parser)
    options.add_settings(parser)


def run(arguments: Namespace) -> None:
    from hparam.api import commands

    def print_stopped(out: Path) -> None:
        printing.print_stopped(options.resume_command(arguments, "train", "--out", str(out)))

    flags = {f"train.{name}": getattr(arguments, name) for name in ("epochs", "follow", "format")}
    flags |= {"time": arguments.time, "devices": arguments.devices}
    out = commands.train(
        arguments.study,
        arguments.data,
        arguments.target,
        options.overrides(arguments, flags),
        out=arguments.out,
        trial=arguments.trial,
        weights=arguments.weights,
        on_interrupt=print_stopped,
    )
    print(out)
