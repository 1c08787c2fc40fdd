"""Publish a trial's model, or an ensemble, for serving."""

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
        help="the folder of numbered versions (default: exports/<study name>)",
    )
    add("--trial", type=int, metavar="N", help="publish this trial (default: the best)")
    add("--ensemble", action="store_true", help="publish the best weighted mean of trials")
    options.add_format(parser)
    parser.set_defaults(format="savedmodel")


def run(arguments: Namespace) -> None:
    from hparam.api import commands

    choice = {name: getattr(arguments, name) for name in ("trial", "ensemble", "format")}
    print(commands.export(arguments.study, arguments.out, **choice))
