"""Arguments that several commands share."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hparam.api.commands import Overrides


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


def add_json(parser: Any) -> None:
    """Add `--json` to a parser, or to a group of its arguments."""
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a study, or a folder that export wrote"
    )


def add_format(parser: ArgumentParser) -> None:
    formats = ["savedmodel", "keras", "onnx", "litert"]
    parser.add_argument("--format", choices=formats, help="what to publish (default: savedmodel)")


def add_storage(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--storage",
        metavar="URL",
        help="a PostgreSQL database for Optuna (default: the study's own)",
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
        metavar="NAME",
        help="the column or array to predict; repeatable",
    )


def overrides(arguments: Namespace, flags: Mapping[str, Any] | None = None) -> "Overrides":
    """Combine `--config`, `--set`, and the flags that stand for settings."""
    from hparam.api.commands import Overrides, parse_assignments

    return Overrides.gather(arguments.config, parse_assignments(arguments.assignments), flags or {})


def resume_command(arguments: Namespace, *words: str) -> str:
    """Return the command that resumes a run. Only the user's functions must be named again."""
    from hparam.base.records import read_document

    command = ["hparam", *words]
    if arguments.config and "code" in read_document(arguments.config):
        command += ["--config", str(arguments.config)]
    for assignment in arguments.assignments:
        if assignment.startswith("code"):
            command += ["--set", assignment]
    return shlex.join(command)
