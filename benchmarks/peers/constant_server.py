"""The fastest that Starlette and Uvicorn can answer a prediction's route: with a constant."""

import socket

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route


async def predict(request: Request) -> JSONResponse:
    await request.json()
    return JSONResponse({"outputs": [0.0]})


if __name__ == "__main__":
    application = Starlette(routes=[Route("/v1/models/model:predict", predict, methods=["POST"])])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(application, log_level="warning")).run([listener])
