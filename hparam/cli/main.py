"""Parses the command line, runs one command, and turns its outcome into an exit status."""

import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from hparam.base import messages, tensorflow_setup
from hparam.base.errors import HparamError, require_posix
from hparam.base.messages import printable
from hparam.cli import printing
from hparam.cli.parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    printing.guard_streams()
    tensorflow_setup.claim_process()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        require_posix()
        return _run(argv)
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


def _run(argv: Sequence[str] | None) -> int:
    try:
        parser = build_parser()
        arguments = parser.parse_args(argv)
        if arguments.command is None:
            parser.print_help()
            return 0

        with messages.to_stderr():
            from hparam.cli import handlers  # Only now, so that `--help` is quick.

            return getattr(handlers, arguments.command)(arguments) or 0
    finally:
        with suppress(printing.ReaderGoneError):  # This must not hide the command's own error.
            sys.stdout.flush()
