"""The routes of shelves and experiments."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request
from pydantic import Field

from asrep.answering.answers import Page, Recommendations
from asrep.answering.pages import MAX_SHELVES, shelf_of
from asrep.data.histories import NO_TIME
from asrep.errors import InputError
from asrep.server.routing import FAULTS, JsonRoute
from asrep.server.schemas import MAX_CART, Id, PersonBody
from asrep.server.service import Service
from asrep.server.shelving import Visit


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

    router.routes += plain.routes
    return router
