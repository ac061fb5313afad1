"""The bodies of the routes that write to the journal, and their limits."""

import time
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from asrep.answering.arguments import id_of, time_of
from asrep.data.histories import NO_TIME, SECOND, iso_time
from asrep.data.visitors import VISITOR
from asrep.live.journal import Event
from asrep.server.schemas import Body, Time

MAX_EVENTS = 10_000
MAX_ID = 500  # characters; a PostgreSQL index takes 2,700 bytes
MAX_AHEAD_SECONDS = 3_600
MAX_FORGOTTEN = 1_000


def stored_id(value: object) -> str:
    text = id_of(value)
    if len(text) > MAX_ID or "\0" in text or text.startswith(VISITOR):
        raise ValueError(
            f"an id has at most {MAX_ID} characters, no NUL, and does not start with {VISITOR!r}"
        )
    return text


def _filled(value: str | int) -> str | int:
    if not value:
        raise ValueError("an id cannot be empty")
    return value


def _past(value: str | float) -> int:
    if (when := time_of(value)) > time.time_ns() + MAX_AHEAD_SECONDS * SECOND:
        raise ValueError(f"{iso_time(when)} is over an hour ahead. A time without a zone is in UTC")
    return when


Name = Annotated[str | int, AfterValidator(stored_id)]
Required = Annotated[Name, AfterValidator(_filled)]
Amount = Annotated[float, Field(ge=-1e12, le=1e12)]


class Sent(Body):
    """The fields of `live.journal.Event`. After validation, ids are text and the time is in nanoseconds."""

    user: Name | None = None
    visitor: Name | None = Field(None, description="A cookie or a device. With `user`, it joins the two.")
    item: Required | None = None
    time: Annotated[Time, AfterValidator(_past)] | None = Field(None, description="By default, now.")
    type: Name | None = None
    quantity: Amount | None = Field(None, description="A negative one is a return.")
    value: Amount | None = Field(None, description="The line's money.")
    order: Name | None = Field(None, description="The events of one order are one basket.")
    id: Name | None = Field(None, description="An event that is sent again with its id counts once.")

    @model_validator(mode="after")
    def _has_a_person(self) -> "Sent":
        if not (self.user or self.visitor):
            raise ValueError("an event needs a user or a visitor")
        return self

    def event(self) -> Event:
        user, visitor, item, when, kind, quantity, value, order, id_ = vars(self).values()
        when = NO_TIME if when is None else when
        return Event(user, visitor, item, when, kind or None, quantity, value, order or None, id_ or None)


class SentEvent(Sent):
    """What someone did with an item."""

    item: Required


class EventsBody(Body):
    events: list[SentEvent] = Field(max_length=MAX_EVENTS, fail_fast=True)


class Login(Body):
    visitor: Required
    user: Required


class Message(BaseModel):
    """A message of Segment's tracking API."""

    model_config = ConfigDict(extra="allow")


class IdentifyBody(Message):
    """A visitor and their user, or else Segment's `identify` message."""

    visitor: str | int | None = None
    user: str | int | None = None


class MessagesBody(Message):
    batch: list[Any] = Field(max_length=MAX_EVENTS)


class ItemChange(BaseModel):
    """An item, and any columns to set."""

    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)

    item: Required


class ItemsBody(Body):
    items: list[ItemChange] = Field(max_length=MAX_EVENTS, fail_fast=True)


class ForgetBody(Body):
    users: list[Required] = Field(min_length=1, max_length=MAX_FORGOTTEN, fail_fast=True)


class Stored(BaseModel):
    accepted: int
    duplicates: int = Field(description="Events whose `id` the journal had already.")
    skipped: int = Field(
        0,
        exclude_if=lambda count: not count,
        description="Those of forgotten people or with a placeholder id, and Segment's other messages.",
    )


class Changed(BaseModel):
    accepted: int
    notes: list[str] = Field(description="What was not understood, such as a price that is no number.")


class Forgotten(BaseModel):
    forgotten: int
