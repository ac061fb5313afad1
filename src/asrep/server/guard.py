"""What every request passes first: the API key, and the count for /metrics."""

import hmac
from collections.abc import Collection
from functools import cache
from time import perf_counter

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asrep.server.metrics import Metrics

OPEN_PATHS = "/", "/healthz"


class Guard:
    def __init__(self, app: ASGIApp, *, key: str | None, metrics: Metrics, paths: Collection[str]) -> None:
        self._app, self._paths = app, paths
        self._key = None if key is None else key.encode()
        self._requests, self._seconds = cache(metrics.requests.labels), cache(metrics.seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        started, status = perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._app if self._admits(scope) else _refusal())(scope, receive, noting_status)
        finally:
            # A label for every path that a client makes up would grow without bound.
            route = scope["path"] if scope["path"] in self._paths else "other"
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
