"""The routes, and the server that runs them."""

import json
import logging
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from hparam.base.errors import HparamError
from hparam.serving import protocol
from hparam.serving.versions import Version, Versions

log = logging.getLogger(__name__)

MODEL_NAME = "model"
MAX_BODY_BYTES = 16 * 2**20


def serve(model: Path, host: str, port: int, announce: Callable[[Path, str], None]) -> None:
    """Serve until interrupted. `announce` gets the model's folder and address, once it is ready."""
    with _listening(host, port) as listener:
        if host not in ("127.0.0.1", "localhost"):
            log.warning(f"There is no login: anyone who can reach {host} can use this model.")
        versions = Versions(model)
        address = f"http://{host}:{listener.getsockname()[1]}/v1/models/{MODEL_NAME}"
        announce(versions.current.folder, address)

        config = uvicorn.Config(application(versions), log_config=None, access_log=False)
        with versions.following():
            uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port))
    except (OSError, OverflowError) as error:
        raise HparamError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def application(versions: Versions) -> Starlette:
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

    async def predict(request: Request) -> Response:
        return await run_in_threadpool(_predict, version_for(request), await _body(request))

    model = f"/v1/models/{MODEL_NAME}"
    routes = [
        route
        for path in (model, model + "/versions/{version}")
        for route in (
            Route(f"{path}:predict", predict, methods=["POST"]),
            Route(f"{path}/metadata", metadata),
            Route(path, status),
        )
    ]
    refused = dict.fromkeys([HTTPException, HparamError, ClientDisconnect], _refusal)
    return Starlette(routes=routes, exception_handlers=refused)


async def _body(request: Request) -> bytes:
    """Return the body. Refuse a long one by its header, or as soon as too much has come."""
    refusal = HTTPException(
        413, f"The body is over {MAX_BODY_BYTES // 2**20} MiB. Send fewer rows at a time."
    )
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise refusal
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise refusal
    return bytes(body)


def _predict(version: Version, body: bytes) -> Response:
    inputs, is_by_row = protocol.read_request(body, version.signature)
    return _json(protocol.response(version.predict(inputs), version.signature, is_by_row=is_by_row))


async def _refusal(_: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return _json({"error": str(error)}, 400)
    is_bare = not error.detail.endswith(".")
    hint = f". Rows go to POST /v1/models/{MODEL_NAME}:predict." if is_bare else ""
    return _json({"error": error.detail + hint}, error.status_code)


def _json(document: dict[str, Any], status: int = 200) -> Response:
    """Unlike Starlette's own, this writes NaN, as TensorFlow Serving does."""
    return Response(json.dumps(document) + "\n", status, media_type="application/json")
