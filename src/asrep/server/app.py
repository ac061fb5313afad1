"""The routes."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, FastAPI, Response, Security
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.routing import Route

from asrep.data.histories import NO_TIME, Bools, iso_time
from asrep.lifecycle.export import exported_users
from asrep.recommender.answers import Priors, Recommendations
from asrep.recommender.engine import Engine
from asrep.recommender.requests import Request, request_of
from asrep.server import schemas
from asrep.server.batching import Batcher
from asrep.server.guard import Guard
from asrep.server.live import DenyFile, LiveModel
from asrep.server.metrics import Metrics
from asrep.server.page import page
from asrep.server.routing import FAULTS, JsonRoute
from asrep.server.search import search

POLL_SECONDS = 0.5
_MATCHES = 10


class Service:
    """The state of one server."""

    def __init__(self, model: Path, deny: Path | None, device: str) -> None:
        self.metrics = Metrics()
        self.live = LiveModel(model, device, self.metrics)
        self._deny = DenyFile(deny, self.metrics) if deny else None
        self._allowed(self.live.engine)  # so that the log and /metrics tell of the deny file from the start
        self.batcher = Batcher(self._recommend)

    def _allowed(self, engine: Engine) -> Bools | None:
        return self._deny.allowed(engine) if self._deny else None

    def _recommend(self, requests: list[Request]) -> list[Recommendations]:
        engine = self.live.engine
        answers = engine.recommend(requests, self._allowed(engine))
        for source, count in Counter(a.items[0].source if a.items else "empty" for a in answers).items():
            self.metrics.lists.labels(source).inc(count)
        self.metrics.unknown_items.inc(sum(len(answer.unknown) for answer in answers))
        return answers

    def similar(self, request: Request) -> Recommendations:
        engine = self.live.engine
        return engine.similar(request, self._allowed(engine))

    @asynccontextmanager
    async def watching(self, _: FastAPI) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                await asyncio.to_thread(self.live.refresh)

        task = asyncio.create_task(watch())
        yield
        task.cancel()


def make_app(model: Path, *, deny: Path | None, key: str | None, device: str) -> FastAPI:
    service = Service(model, deny, device)
    app = FastAPI(
        title="asrep",
        summary="Next-item recommendations. Later versions may add fields to any answer.",
        version=version("asrep"),
        lifespan=service.watching,
        # FastAPI's viewers of the OpenAPI document load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    _add_questions(app, service)
    _add_status(app, service)
    paths = {route.path for route in app.routes if isinstance(route, Route)}
    app.add_middleware(Guard, key=key, metrics=service.metrics, paths=paths)
    return app


# Only for the OpenAPI document. The guard checks the key, ahead of any reading of the body.
_KEYED = [Security(HTTPBearer(auto_error=False, description="Needed if the server has ASREP_API_KEY."))]


def _add_questions(app: FastAPI, service: Service) -> None:
    router = APIRouter(route_class=JsonRoute, responses=FAULTS, dependencies=_KEYED)
    batcher, live = service.batcher, service.live

    @router.post("/v1/recommend")
    async def recommend(body: schemas.RecommendBody) -> Recommendations:
        """The best next items for a history, a known user, or a known user with newer events."""
        return (await batcher.recommend([body.request()]))[0]

    @router.post("/v1/recommend/batch")
    async def recommend_batch(body: schemas.BatchBody) -> schemas.Batch:
        """Several requests at once."""
        results = await batcher.recommend([each.request() for each in body.requests])
        return schemas.Batch.model_construct(results=results)

    @router.post("/v1/similar")
    async def similar(body: schemas.SimilarBody) -> Recommendations:
        """The items most like one item."""
        request = request_of([body.item], k=body.k, allow=body.allow, deny=body.deny)
        return await batcher.alone(lambda: service.similar(request))

    @router.post("/v1/priors")
    async def priors(body: schemas.HistoryBody) -> Priors:
        """The items that the model generates ahead of a history, if it generates any."""
        request = request_of(body.entries())
        return await batcher.alone(lambda: live.engine.priors(request))

    @router.post("/page/search", include_in_schema=False)
    async def search_items(body: schemas.SearchBody) -> schemas.Matches:
        """For the page alone, so it may change with it."""
        return await batcher.alone(lambda: _matches(live.engine, body))

    # Unlike `include_router`, this adds no step to the way of every request.
    app.router.routes += router.routes


def _add_status(app: FastAPI, service: Service) -> None:
    html, headers = page()

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz")
    async def health() -> schemas.Health:
        """Answers once a model is loaded. It needs no key."""
        return schemas.Health(status="ok")

    @app.get("/v1/model", dependencies=_KEYED, responses={401: FAULTS[401]})
    def model() -> schemas.Details:
        """The model being served."""
        return _details(service.live.engine)

    @app.get(
        "/metrics",
        response_class=Response,
        dependencies=_KEYED,
        responses={200: {"content": {"text/plain": {}}}, 401: FAULTS[401]},
    )
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return HTMLResponse(html, headers=headers)


def _matches(engine: Engine, body: schemas.SearchBody) -> schemas.Matches:
    ids, titles = engine.snapshot.items.ids, engine.snapshot.titles
    found = search(engine.snapshot, body.text, _MATCHES)
    items = [schemas.Match(item=ids[item], title=titles[item] or None) for item in found]
    return schemas.Matches(items=items, model_id=engine.model_id)


def _details(engine: Engine) -> schemas.Details:
    snapshot = engine.snapshot
    return schemas.Details(
        model_id=engine.model_id,
        model=snapshot.name,
        trained=snapshot.training.finished,
        last_event=None if snapshot.end == NO_TIME else iso_time(snapshot.end),
        users=len(exported_users(engine)),
        items=len(snapshot.items),
        events=len(snapshot.events.histories.items),
        repeats=snapshot.repeats,
        priors=engine.has_priors,
        notes=list(snapshot.training.notes),
    )
