"""Arguments that several commands share."""

import shlex
from argparse import ArgumentParser, Namespace, _ActionsContainer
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
        help="(default: savedmodel)",
    )


def add_storage(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--storage", metavar="URL", help="a PostgreSQL database for Optuna (default: as before)"
    )


def add_devices(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--devices", metavar="0,1", help="GPUs by number, or cpu (default: all GPUs)"
    )


def add_target(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        metavar="COLUMN",
        help="what to predict; repeatable",
    )


def command_again(arguments: Namespace, *words: str) -> str:
    """Return the command that carries on. All is remembered but the user's functions."""
    from hparam.base.records import read_document

    again = ["hparam", *words]
    if arguments.config and "code" in read_document(arguments.config):
        again += ["--config", str(arguments.config)]
    for assignment in arguments.assignments:
        again += ["--set", assignment] if assignment.startswith("code") else []
    return shlex.join(again)
