"""Parses the command line, runs one command, and turns its outcome into an exit status."""

import argparse
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, NoReturn

from hparam.base import messages, tensorflow_setup
from hparam.base.errors import HparamError, require_posix
from hparam.base.messages import printable
from hparam.cli import (
    dashboard,
    evaluate,
    export,
    inspect,
    predict,
    prepare,
    printing,
    report,
    search,
    show,
    train,
)

# Each has `configure(parser)` and `run(arguments)`, and imports what is slow only inside `run`.
_COMMANDS = (search, prepare, inspect, show, dashboard, report, export, predict, evaluate, train)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"://\S*", "://...", message)  # A URL may hold a password.
        raise HparamError(f"{message}. See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> int:
    printing.guard_streams()
    tensorflow_setup.hide_gpus()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        require_posix()
        _run(argv)
    except HparamError as error:
        print("Error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except printing.ReaderGoneError:
        pass
    except OSError as error:
        if error.filename is None:
            raise
        print(f"Error: {error.filename}: {error.strerror}. Check that path.", file=sys.stderr)
        return 2
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _run(argv: Sequence[str] | None) -> None:
    try:
        arguments = _build_parser().parse_args(argv)
        with _without_scikit_learn(), messages.to_stderr():
            arguments.run(arguments)
    finally:
        with suppress(printing.ReaderGoneError):  # This must not hide the command's own error.
            sys.stdout.flush()


@contextmanager
def _without_scikit_learn() -> Iterator[None]:
    """Hide scikit-learn from Optuna, which takes two seconds to import it for methods we never use.

    Optuna has no switch for this. None in `sys.modules` is Python's way to block an import.
    """
    modules: dict[str, Any] = sys.modules
    modules.setdefault("sklearn", None)
    try:
        yield
    finally:
        if modules["sklearn"] is None:
            del modules["sklearn"]


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="hparam",
        description="Turn arrays on disk into the best small neural net for them, ready to serve.",
        epilog="To begin: hparam search --data table.csv --target COLUMN",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=version("hparam-search"))
    parser.set_defaults(run=lambda _: parser.print_help())

    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser
