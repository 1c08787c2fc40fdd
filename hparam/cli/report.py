"""Write one HTML page about a study, which works offline."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.cli import options


def configure(parser: ArgumentParser) -> None:
    options.add_study(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="the page (default: STUDY/report.html)"
    )


def run(arguments: Namespace) -> None:
    from hparam.api import commands

    print(commands.report(arguments.study, arguments.out))
