"""Serves Optuna Dashboard on a study's database."""

import io
import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from socketserver import ThreadingMixIn
from typing import BinaryIO
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.artifacts import FileSystemArtifactStore
from optuna.artifacts.exceptions import ArtifactNotFound

from hparam.base import loopback
from hparam.base.errors import HparamError, option
from hparam.review.effects import importances
from hparam.review.report import charts
from hparam.study.database import Database, open_storage
from hparam.study.folders import StudyFolder, TrialFolder, by_number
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


def _with_own_importances(
    app: WSGIApplication, folder: StudyFolder, study_id: int
) -> WSGIApplication:
    """Answer with the report's importances.

    The dashboard's own would be from the few complete trials, which trained for unequal lengths.
    """

    def answer(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] != f"/api/studies/{study_id}/param_importances":
            return app(request, start_response)
        shares = importances(StoredStudy.open(folder))  # A search may have added trials.
        listed = [{"name": name, "importance": x, "distribution": ""} for name, x in shares.items()]
        start_response("200 OK", [("Content-Type", "application/json")])
        return [json.dumps({"param_importances": [listed]}).encode()]

    return answer


def _refusing_other_sites(app: WSGIApplication, hosts: list[str]) -> WSGIApplication:
    """Refuse another `Host` or `Origin`. Bottle, which the dashboard runs on, checks neither."""

    def guarded(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        host = request.get("HTTP_HOST", "").lower()
        if re.sub(r":\d+$", "", host) not in hosts:
            status, text = "400 Bad Request", f"The Host is not this machine. Use {hosts[0]}."
        elif not loopback.is_same_origin(request.get("HTTP_ORIGIN"), host):
            status, text = "403 Forbidden", loopback.FOREIGN_ORIGIN
        else:
            return app(request, start_response)
        start_response(status, [("Content-Type", "text/plain")])
        return [text.encode()]

    return guarded


@contextmanager
def dashboard_server(
    study: StoredStudy, host: str, port: int, storage_url: str | None
) -> Iterator[WSGIServer]:
    """Yield a server that is listening. Port 0 takes any free one."""
    database = Database.of(study, storage_url)
    with open_storage(database) as storage:
        app = optuna_dashboard.wsgi(storage, _Artifacts(study))
        for each in storage.get_all_studies():
            if database.study_name in (None, each.study_name):
                study_id = storage.get_study_id_from_name(each.study_name)
                app = _with_own_importances(app, study.folder.absolute(), study_id)
        try:
            server = make_server(host, port, app, _Server, _QuietHandler)
        except (OSError, OverflowError) as error:
            raise HparamError(
                f"Cannot listen on {host}:{port} ({error}). Choose another {option('port')} or "
                f"{option('host')}."
            ) from None

        if loopback.is_loopback(server.socket.getsockname()[0]):
            server.set_app(_refusing_other_sites(app, loopback.own_hosts(host)))
        else:
            log.warning(f"There is no login: anyone who can reach {host} can delete this study.")
        with server:
            yield server
