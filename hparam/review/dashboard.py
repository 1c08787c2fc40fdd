"""Serves Optuna Dashboard on a study's database."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import ThreadingMixIn
from typing import BinaryIO
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard
from optuna.artifacts import FileSystemArtifactStore
from optuna.artifacts.exceptions import ArtifactNotFound

from hparam.base.errors import HparamError
from hparam.review.report import charts
from hparam.study.database import Database, open_storage
from hparam.study.folders import TrialFolder, by_number
from hparam.study.stored import StoredStudy, history_of

log = logging.getLogger(__name__)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        """Log nothing. The page polls, so a line per request would hide everything else."""


class _Artifacts(FileSystemArtifactStore):
    """Stores attached files, and draws a trial's chart on request so the search need not."""

    def __init__(self, study: StoredStudy) -> None:
        super().__init__(study.folder.artifacts)
        self._study = study

    def open_reader(self, artifact_id: str) -> BinaryIO:
        study_id, _, number = artifact_id.partition("-")
        saved = {str(n): path for n, path in by_number(self._study.folder.trials).items()}
        if study_id != self._study.record.id or number not in saved:  # Someone has attached it.
            return super().open_reader(artifact_id)
        history = history_of(TrialFolder(saved[number]))
        svg = charts.training(history, self._study.objective) if history else ""
        return io.BytesIO(svg.encode())

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        self._study.folder.artifacts.mkdir(exist_ok=True)
        super().write(artifact_id, content_body)

    def remove(self, artifact_id: str) -> None:
        with suppress(ArtifactNotFound):
            super().remove(artifact_id)


@contextmanager
def dashboard_server(
    study: StoredStudy, host: str, port: int, storage_url: str | None
) -> Iterator[WSGIServer]:
    """Yield a server that is listening. Port 0 takes any free one."""
    with open_storage(Database.of(study, storage_url)) as storage:
        app = optuna_dashboard.wsgi(storage, _Artifacts(study))
        try:
            server = make_server(host, port, app, _Server, _QuietHandler)
        except (OSError, OverflowError) as error:
            raise HparamError(
                f"Cannot listen on {host}:{port} ({error}). Choose another --port or --host."
            ) from None

        if host not in ("127.0.0.1", "localhost"):
            log.warning(f"There is no login: anyone who can reach {host} can delete this study.")
        with server:
            yield server
