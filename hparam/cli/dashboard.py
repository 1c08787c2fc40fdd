"""Open a study in Optuna Dashboard."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress

from hparam.cli import options, printing


def configure(parser: ArgumentParser) -> None:
    options.add_study(parser)
    parser.add_argument("--host", default="127.0.0.1", help="where to listen (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=8080, help="0 for any free one (default: 8080)")
    options.add_storage(parser)


def run(arguments: Namespace) -> None:
    from hparam.api import commands

    study, serving = commands.dashboard(
        arguments.study, arguments.host, arguments.port, arguments.storage
    )
    with serving as server:
        address = f"http://{arguments.host}:{server.server_port}/"
        with suppress(printing.ReaderGoneError):
            print(f"{study} is at {address} (Ctrl-C to stop)", flush=True)
        server.serve_forever()
