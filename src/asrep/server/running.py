"""The app on Uvicorn."""

import gc
import logging
import signal
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

from asrep.server.addresses import is_loopback, listen
from asrep.server.app import make_app

log = logging.getLogger(__name__)

GRACE_SECONDS = 30
# Longer than the minute after which proxies usually drop an idle connection. If we closed first, a request
# sent at that moment would be lost.
IDLE_SECONDS = 75


def server_for(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,  # a URL may hold whatever a client put there
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    return uvicorn.Server(config)


def run_server(model: Path, *, host: str, port: int, key: str | None, **options: Any) -> None:
    """Serve until SIGTERM or Ctrl-C, then let the requests under way finish. `options` are `make_app`'s."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    server = server_for(make_app(model, key=key, loopback=is_loopback(host), **options))
    listener, url = listen(host, port)
    # Once it has stopped, Uvicorn raises the signal again, which by default would end us with a failure.
    for stop in signal.SIGTERM, signal.SIGINT:
        signal.signal(stop, server.handle_exit)
    # A full collection would walk every imported object, and hold up requests meanwhile.
    gc.collect()
    gc.freeze()
    log.info("Listening on %s, %s an API key.", url, "with" if key else "without")
    server.run([listener])
