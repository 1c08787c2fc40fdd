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
from hparam.search.storage import Database, open_storage
from hparam.study.folders import StudyFolder, TrialFolder, by_number
from hparam.study.records import StudyRecord
from hparam.study.trials import history_of

log = logging.getLogger(__name__)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        """The page polls, so a line for each request would bury everything else."""


class _Artifacts(FileSystemArtifactStore):
    """Draws a trial's training when it is asked for, so that the search never waits for that."""

    def __init__(self, folder: StudyFolder, record: StudyRecord) -> None:
        super().__init__(folder.artifacts)
        self._folder, self._record = folder, record

    def open_reader(self, artifact_id: str) -> BinaryIO:
        study_id, _, number = artifact_id.partition("-")
        saved = {str(n): TrialFolder(path) for n, path in by_number(self._folder.trials).items()}
        if study_id != self._record.id or number not in saved:  # Someone has attached it.
            return super().open_reader(artifact_id)
        history = history_of(saved[number])
        return io.BytesIO(
            charts.training(history, self._record.objective).encode() if history else b""
        )

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        self._folder.artifacts.mkdir(exist_ok=True)
        super().write(artifact_id, content_body)

    def remove(self, artifact_id: str) -> None:
        with suppress(ArtifactNotFound):
            super().remove(artifact_id)


@contextmanager
def dashboard_server(
    folder: StudyFolder, host: str, port: int, storage_url: str | None
) -> Iterator[WSGIServer]:
    """Yield a server that is listening. Port 0 takes any free one."""
    record = StudyRecord.load(folder.record)
    with open_storage(Database.of(folder, record, storage_url)) as storage:
        app = optuna_dashboard.wsgi(storage, _Artifacts(folder, record))
        try:
            server = make_server(host, port, app, _Server, _QuietHandler)
        except (OSError, OverflowError) as error:
            raise HparamError(
                f"Cannot listen on {host}:{port} ({error}). Choose another --port or --host."
            ) from None

        if host not in ("127.0.0.1", "localhost"):
            log.warning(f"There is no login: whoever can reach {host} can delete this study.")
        with server:
            yield server
