"""What every request passes first: the API key, the count for /metrics, and the log of failures."""

import hmac
import logging
import os
import traceback
from collections.abc import Collection
from functools import cache
from time import perf_counter

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asrep.server.metrics import Metrics

log = logging.getLogger(__name__)

OPEN_PATHS = "/", "/healthz"


class Guard:
    def __init__(self, app: ASGIApp, *, key: str | None, metrics: Metrics, paths: Collection[str]) -> None:
        self._app, self._paths = app, paths
        self._key = None if key is None else os.fsencode(key)
        self._requests, self._seconds = cache(metrics.requests.labels), cache(metrics.seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        # A path that a client made up may hold anything, and a label for each would grow without bound.
        route = scope["path"] if scope["path"] in self._paths else "other"
        started, status = perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._app if self._admits(scope) else _refusal())(scope, receive, noting_status)
        except Exception as error:
            # Where it happened, but not the error's message, which may quote a history.
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            log.error("A request to %s failed with %s:\n%s", route, type(error).__name__, frames)
            await JSONResponse({"detail": "The server failed. Its log says where."}, 500)(
                scope, receive, send
            )
        finally:
            self._requests(route, status).inc()
            self._seconds(route).observe(perf_counter() - started)

    def _admits(self, scope: Scope) -> bool:
        if self._key is None or scope["path"] in OPEN_PATHS:
            return True
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._key)


def _refusal() -> JSONResponse:
    detail = 'The API key is missing or wrong. Send the header "Authorization: Bearer KEY".'
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
