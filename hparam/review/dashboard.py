"""Serves Optuna Dashboard on a study's database."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from typing import BinaryIO
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard
from optuna.artifacts import FileSystemArtifactStore
from optuna.artifacts.exceptions import ArtifactNotFound

from hparam.core.errors import HparamError
from hparam.core.history import read_history
from hparam.core.study_folder import StudyFolder, StudyRecord, TrialFolder, by_number
from hparam.review.report import charts
from hparam.tuning.storage import open_storage

log = logging.getLogger(__name__)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        """The page polls, so a line for each request would bury everything else."""


class _Artifacts(FileSystemArtifactStore):
    """Draws a trial's training when it is asked for, so that the search never waits for that."""

    def __init__(self, folder: StudyFolder) -> None:
        super().__init__(folder.artifacts)
        self._folder = folder

    def open_reader(self, artifact_id: str) -> BinaryIO:
        if not artifact_id.isdecimal():  # It is a file that someone has attached.
            return super().open_reader(artifact_id)

        saved = by_number(self._folder.trials).get(int(artifact_id))
        if saved is None:
            raise ArtifactNotFound(artifact_id)
        objective = StudyRecord.load(self._folder.record).objective
        picture = charts.training(read_history(TrialFolder(saved).history), objective)
        return io.BytesIO(picture.encode())

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        self._folder.artifacts.mkdir(exist_ok=True)
        super().write(artifact_id, content_body)

    def remove(self, artifact_id: str) -> None:
        if not artifact_id.isdecimal():
            super().remove(artifact_id)


@contextmanager
def dashboard_server(folder: StudyFolder, host: str, port: int) -> Iterator[WSGIServer]:
    """Yield a server that is listening. Port 0 takes any free one."""
    with open_storage(folder) as storage:
        app = optuna_dashboard.wsgi(storage, _Artifacts(folder))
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
