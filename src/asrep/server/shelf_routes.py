"""The routes of shelves and experiments."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from pydantic import Field

from asrep.answering.answers import Page, Recommendations
from asrep.answering.pages import MAX_SHELVES, shelf_of
from asrep.data.histories import NO_TIME
from asrep.errors import InputError, JournalError
from asrep.server.routing import FAULTS, JsonRoute
from asrep.server.schemas import MAX_CART, Id, PersonBody
from asrep.server.service import Service
from asrep.server.shelving import Visit

_RESULTS_SHARE = 0.1  # of the server's time, the most that slow results take


class VisitBody(PersonBody):
    items: list[Id] = Field(
        default_factory=list, max_length=MAX_CART, fail_fast=True, description="The product, or the cart."
    )


class PageBody(VisitBody):
    shelves: list[str] = Field(
        min_length=1, max_length=MAX_SHELVES, description="Their names. An earlier one has the first choice."
    )


def shelf_router(service: Service, dependencies: Sequence[Any]) -> APIRouter:
    router = APIRouter(route_class=JsonRoute, responses=FAULTS, dependencies=dependencies)

    @router.post("/v1/page")
    async def page(body: PageBody, request: Request) -> Page:
        """Several shelves for one person, with no item twice. A journal records them as shown."""
        if not (shelving := service.shelving):
            raise InputError("shelves: This server has none. Start it with --shelves FILE.")
        if shelving.watched.changed:
            await asyncio.to_thread(shelving.watched.refresh)
        person = body.request("shelves")
        when = time.time_ns() if person.at == NO_TIME else person.at
        visit = Visit(person, shelving.slots(body.shelves, person), when)
        answers = iter(await service.batcher.answer(*service.admitted(visit, request)))
        nothing = Recommendations((), (), service.live.engine.model_id)
        shelves = tuple(
            shelf_of(
                slot.name, next(answers) if slot.filling else nothing, slot.arm, external=not slot.filling
            )
            for slot in visit.slots
        )
        shelving.record(visit, shelves)
        return Page(shelves)

    # For the server's own page, so these may change with it.
    plain = APIRouter(include_in_schema=False)

    @plain.get("/page/shelves")
    def saved() -> dict[str, Any]:
        """The file in force, and the fault of a newer one that was refused."""
        empty: dict[str, Any] = {"file": None, "shelves": {}, "experiments": {}, "fault": None}
        if not service.shelving:
            return empty
        file = service.shelving.watched.refresh().file
        return {**empty, **file.document, "file": file.name, "fault": service.shelving.watched.fault}

    one_at_a_time, last, fresh_until = asyncio.Lock(), dict[str, Any](), 0.0

    @plain.get("/page/results")
    async def results(request: Request) -> dict[str, Any]:
        """As `asrep results --json`. It reads the whole journal, so a slow answer is kept for a while."""
        nonlocal last, fresh_until
        service.require_personal_data(request)
        if not service.follower:
            raise HTTPException(422, "Results need a journal. Start the server with --journal.")
        from asrep.live.results import results_of  # a stateless server need not load SQLAlchemy

        async with one_at_a_time:
            if (started := time.monotonic()) >= fresh_until:
                await asyncio.to_thread(service.record)
                try:
                    last = await asyncio.to_thread(results_of, service.follower.journal)
                except JournalError as error:
                    raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
                seconds = time.monotonic() - started
                fresh_until = started + seconds / _RESULTS_SHARE * (seconds > 1)
            return last

    router.routes += plain.routes
    return router
