"""Serves Optuna Dashboard on a study's database."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard

from hparam.core.errors import HparamError
from hparam.core.study_folder import StudyFolder
from hparam.tuning.storage import open_storage

log = logging.getLogger(__name__)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        """The page polls, so a line for each request would bury everything else."""


@contextmanager
def dashboard_server(folder: StudyFolder, host: str, port: int) -> Iterator[WSGIServer]:
    """Yield a server that is listening. Port 0 takes any free one."""
    with open_storage(folder) as storage:
        try:
            server = make_server(host, port, optuna_dashboard.wsgi(storage), _Server, _QuietHandler)
        except (OSError, OverflowError) as error:
            raise HparamError(
                f"Cannot listen on {host}:{port} ({error}). Choose another --port or --host."
            ) from None

        if host not in ("127.0.0.1", "localhost"):
            log.warning(f"There is no login: whoever can reach {host} can delete this study.")
        with server:
            yield server
