"""The state of one server, and what it does for each kind of request."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import FastAPI, HTTPException
from fastapi import Request as HttpRequest

from asrep.answering.answers import Recommendations
from asrep.answering.costs import cost_of
from asrep.answering.engine import Engine
from asrep.answering.requests import Request
from asrep.answering.rules.switches import Exact
from asrep.data.histories import Bools
from asrep.errors import InputError
from asrep.server.addresses import is_loopback
from asrep.server.batching import Batcher
from asrep.server.metrics import Metrics
from asrep.server.reloading import DenyFile, LiveModel
from asrep.server.schemas import QuestionBody

if TYPE_CHECKING:
    from asrep.server.following import Follower

POLL_SECONDS = 0.5


class Service:
    """`keyed` says that it has an API key, and `loopback` that it listens on loopback only."""

    def __init__(
        self,
        model: Path,
        deny: Path | None,
        device: str,
        *,
        keyed: bool,
        loopback: bool,
        exact: bool,
        journal: str | Path | None,
    ) -> None:
        self.metrics = Metrics()
        self.follower: Follower | None = None
        if journal is not None:
            from asrep.server import following  # a stateless server need not load SQLAlchemy

            self.follower = following.Follower(model, device, self.metrics, journal)
        self.live = self.follower or LiveModel(model, device, self.metrics)
        self._deny = DenyFile(deny, self.metrics) if deny else None
        self._allowed(self.live.engine)  # so that the log and /metrics tell of the deny file from the start
        self.keyed, self._loopback, self._exact = keyed, loopback, exact
        self.batcher = Batcher[Request, Recommendations](
            lambda requests: self.answer(self.live.engine, requests)
        )

    def _allowed(self, engine: Engine) -> Bools | None:
        return self._deny.allowed(engine) if self._deny else None

    def gives_personal_data(self, http: HttpRequest) -> bool:
        """Without a key, the Host must be loopback too. Any other came by a proxy, or by DNS rebinding."""
        return self.keyed or (self._loopback and is_loopback(http.url.hostname or ""))

    def require_personal_data(self, http: HttpRequest) -> None:
        if not self.gives_personal_data(http):
            raise HTTPException(
                403,
                "Stored histories, audiences and the reasons for a stored user are personal data. "
                "They are off "
                "beyond loopback, since this server has no API key. Start it with ASREP_API_KEY set.",
            )

    def request(self, body: QuestionBody, http: HttpRequest) -> tuple[Request, float]:
        """The body's request and its cost, if the client may ask it."""
        request = body.request()
        if request.visitor is not None and not self.follower:
            raise InputError("visitor: This server knows no visitors. Start it with --journal.")
        if (request.user or request.visitor) and getattr(body, "explain", False):  # it names stored events
            self.require_personal_data(http)
        if self._exact:
            request.rules.append(Exact(True))
        return request, cost_of(self.live.engine, request)

    def answer(self, engine: Engine, requests: list[Request]) -> list[Recommendations]:
        """Every list of the server, under the deny file. It runs on a thread of the batcher."""
        if self.follower:
            requests = self.follower.continued(engine, requests)
        answers = engine.answer(requests, self._allowed(engine))
        for source, count in Counter(a.items[0].source if a.items else "empty" for a in answers).items():
            self.metrics.lists.labels(source).inc(count)
        self.metrics.unknown_items.inc(sum(len(answer.unknown) for answer in answers))
        return answers

    @asynccontextmanager
    async def watching(self, _: FastAPI) -> AsyncIterator[None]:
        async def watch(work: Callable[[], None], seconds: float) -> None:
            while True:
                await asyncio.sleep(seconds)
                await asyncio.to_thread(work)

        # Items have a task of their own, so that they do not wait for a slow refresh.
        works = [self.live.refresh, *([self.follower.take_item_changes] if self.follower else [])]
        tasks = [asyncio.create_task(watch(work, POLL_SECONDS / len(works))) for work in works]
        yield
        for task in tasks:
            task.cancel()
        if self.follower:
            self.follower.journal.database.close()
