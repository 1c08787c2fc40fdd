"""The routes, and the server that runs them."""

import asyncio
import json
import logging
import socket
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hparam.base import loopback
from hparam.base.errors import HparamError, option
from hparam.serving import protocol
from hparam.serving.payloads import Payloads, decoded
from hparam.serving.versions import Version, Versions

log = logging.getLogger(__name__)

MODEL_NAME = "model"

_MAX_CONNECTIONS = 512
_MAX_PREDICTIONS = 4
_STOPPING_SECONDS = 3


def serve(model: Path, host: str, port: int, announce: Callable[[Path, str], None]) -> None:
    """Serve until interrupted. `announce` gets the model's folder and address, once it is ready."""
    with _listening(host, port) as listener:
        bound, port = listener.getsockname()
        hosts = loopback.own_hosts(host) if loopback.is_loopback(bound) else None
        if hosts is None:
            log.warning(f"There is no login: anyone who can reach {host} can use this model.")
        versions = Versions(model)
        announce(versions.current.folder, f"http://{host}:{port}/v1/models/{MODEL_NAME}")

        config = uvicorn.Config(
            application(versions, hosts),
            log_config=None,
            access_log=False,
            limit_concurrency=_MAX_CONNECTIONS,
            timeout_graceful_shutdown=_STOPPING_SECONDS,
        )
        with versions.following():
            uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port))
    except (OSError, OverflowError) as error:
        raise HparamError(
            f"Cannot listen on {host}:{port} ({error}). "
            f"Choose another {option('port')} or {option('host')}."
        ) from None
    # Connections inherit this. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def application(versions: Versions, hosts: list[str] | None) -> Starlette:
    """Return the routes. With `hosts`, they refuse any other `Host`, and other sites' pages."""
    payloads, predicting = Payloads(), asyncio.Semaphore(_MAX_PREDICTIONS)
    is_stopped = threading.Event()

    def version_for(request: Request) -> Version:
        version = versions.current
        if request.path_params.get("version", version.name) != version.name:
            raise HTTPException(404, f"Only version {version.name} is loaded.")
        return version

    async def status(request: Request) -> Response:
        return _json(protocol.status(version_for(request).name))

    async def metadata(request: Request) -> Response:
        version = version_for(request)
        return _json(protocol.metadata(version.signature, MODEL_NAME, version.name))

    async def predict(request: Request) -> ASGIApp:
        version, encoding = version_for(request), request.headers.get("content-encoding", "")
        try:
            async with payloads.received(request) as body, predicting:
                answer = await run_in_threadpool(_predict, version, body, encoding, is_stopped)
            return payloads.paced(answer)
        except asyncio.CancelledError:  # Uvicorn has waited long enough to stop.
            is_stopped.set()
            return _json({"error": "The server is stopping. Send the request again."}, 503)

    model = f"/v1/models/{MODEL_NAME}"
    routes = []
    for path in (model, model + "/versions/{version}"):
        routes.append(Route(f"{path}:predict", predict, methods=["POST"]))
        routes += [Route(f"{path}/metadata", metadata), Route(path, status)]
    guards = [Middleware(TrustedHostMiddleware, hosts), Middleware(_refusing_other_origins)]
    refused = dict.fromkeys([HTTPException, HparamError, ClientDisconnect], _refusal)
    return Starlette(
        routes=routes,
        middleware=guards if hosts else [],
        exception_handlers={**refused, Exception: _failure},
    )


def _refusing_other_origins(app: ASGIApp) -> ASGIApp:
    """Starlette's CORS middleware would only hide the answer from the page, after the work."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        is_own = loopback.is_same_origin(headers.get("origin"), headers.get("host", ""))
        answer = app if is_own else _json({"error": loopback.FOREIGN_ORIGIN}, 403)
        await answer(scope, receive, send)

    return guarded


def _predict(version: Version, body: bytes, encoding: str, is_stopped: threading.Event) -> Response:
    def heartbeat() -> None:
        if is_stopped.is_set():  # The process cannot end before this thread does.
            raise InterruptedError

    signature = version.signature
    inputs, is_by_row = protocol.read_request(decoded(body, encoding), signature, version.reader)
    outputs = version.model(inputs, heartbeat)
    return _json(protocol.response(outputs, signature, is_by_row=is_by_row))


async def _refusal(_: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return _json({"error": str(error)}, 400)
    text = error.detail
    if not text.endswith("."):  # It is Starlette's own, such as "Not Found".
        text += f". Rows go to POST /v1/models/{MODEL_NAME}:predict."
    return _json({"error": text}, error.status_code, error.headers)


async def _failure(_: Request, error: Exception) -> Response:
    """Answer for an unexpected error. Uvicorn then prints its traceback."""
    return _json({"error": f"The server failed with {type(error).__name__}. See its log."}, 500)


def _json(
    document: dict[str, Any], status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Unlike Starlette's own, this writes NaN, as TensorFlow Serving does."""
    return Response(json.dumps(document) + "\n", status, headers, media_type="application/json")
