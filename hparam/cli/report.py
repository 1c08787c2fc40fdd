"""Write one HTML page about a study, which works offline."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.cli import options


def configure(parser: ArgumentParser) -> None:
    options.add_study(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="(default: STUDY/report.html)")


def run(arguments: Namespace) -> None:
    from hparam.api.public import load_study, report
    from hparam.review.study import named_folder

    study = load_study(arguments.study)
    print(report(study, out=arguments.out or named_folder(study).path / "report.html"))
