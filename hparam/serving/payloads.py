"""Receives requests and sends answers, within limits of size, time and memory."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

MAX_BODY_BYTES = 16 * 2**20
BODY_SECONDS = 30

_SMALL_BODY_BYTES = 2**18
_MAX_LARGE_BODIES = 4
_MAX_LARGE_ANSWERS = 8


class Payloads:
    """Holds only a few large requests and answers at a time, and none for long."""

    def __init__(self) -> None:
        self._receiving = asyncio.Semaphore(_MAX_LARGE_BODIES)
        self._sending = asyncio.Semaphore(_MAX_LARGE_ANSWERS)

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the body as it was sent. A large one waits its turn, and keeps it in the block."""
        _require_size(int(request.headers.get("content-length", 0)))
        async with AsyncExitStack() as turn:
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    body = await self._read(request, turn)
            except TimeoutError:
                cause = f"The body was not received within {BODY_SECONDS} s."
                cure = "Send fewer rows at a time, or fewer requests at once."
                raise HTTPException(408, f"{cause} {cure}", {"Connection": "close"}) from None
            yield body

    async def _read(self, request: Request, turn: AsyncExitStack) -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            if len(body) <= _SMALL_BODY_BYTES < len(body) + len(chunk):
                await turn.enter_async_context(self._receiving)
            body += chunk
            _require_size(len(body))
        return bytes(body)

    def paced(self, answer: Response) -> ASGIApp:
        """Return the answer, ready to be sent. Refuse a large one if it has no turn."""
        if len(answer.body) <= _SMALL_BODY_BYTES:
            return answer
        if self._sending.locked():  # Waiting would hold its memory too.
            raise HTTPException(503, "Other large answers are still unread. Try again.")
        return partial(self._send_paced, answer)

    async def _send_paced(self, answer: Response, _: Scope, __: Receive, send: Send) -> None:
        """Send an answer in pieces, each of which waits until the client has read the last."""
        await send({"type": "http.response.start", "status": 200, "headers": answer.raw_headers})
        with suppress(TimeoutError, asyncio.CancelledError):  # Uvicorn then hangs up.
            async with self._sending, asyncio.timeout(BODY_SECONDS):
                for start in range(0, len(answer.body), _SMALL_BODY_BYTES):
                    piece = answer.body[start : start + _SMALL_BODY_BYTES]
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                await send({"type": "http.response.body"})


def decoded(body: bytes, encoding: str) -> bytes:
    """Undo a body's `Content-Encoding`. The limit of size applies to the result too."""
    if encoding.lower() != "gzip":
        return body
    try:
        with gzip.open(io.BytesIO(body)) as file:
            plain = file.read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise HTTPException(
            400, f"The body is not gzip ({error}). Compress it, or leave out Content-Encoding."
        ) from None
    _require_size(len(plain))
    return plain


def _require_size(n_bytes: int) -> None:
    if n_bytes > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"The body is over {MAX_BODY_BYTES // 2**20} MiB. Send fewer rows at a time."
        )
