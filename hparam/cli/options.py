"""Arguments that several commands share."""

from argparse import ArgumentParser, _ActionsContainer
from pathlib import Path


def add_study(parser: ArgumentParser) -> None:
    parser.add_argument(
        "study",
        nargs="?",
        type=Path,
        metavar="STUDY",
        help="a study folder (default: the only one under studies/)",
    )


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML study file")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="assignments",
        metavar="KEY=VALUE",
        help="one setting of the study file, such as space.depth=[2,3]; repeatable",
    )


def add_json(parser: _ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a study, or a folder that export wrote"
    )


def add_format(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        choices=["savedmodel", "keras", "onnx", "litert"],
        default="savedmodel",
        help="(default: savedmodel)",
    )
