"""The bodies of requests and answers, and their limits."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from asrep.recommender.answers import Recommendations
from asrep.recommender.requests import Request, request_of

MAX_BODY = 1 << 20
MAX_HISTORY = 1_000
MAX_K = 1_000
MAX_BATCH = 256
MAX_LISTED = 50_000

Id = str | int
Time = Annotated[str | float, Field(description="ISO 8601, or Unix seconds or milliseconds; UTC by default.")]
Listed = Annotated[list[Id], Field(max_length=MAX_LISTED, fail_fast=True)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Event(Body):
    """An item with its time. Events of equal time are one basket."""

    item: Id
    time: Time | None = None


def _form(entry: object) -> str:
    return "event" if isinstance(entry, dict | Event) else "id"


# With the form told first, a fault is reported against that form alone.
Entry = Annotated[Annotated[Id, Tag("id")] | Annotated[Event, Tag("event")], Discriminator(_form)]


class HistoryBody(Body):
    history: list[Entry] = Field(
        default_factory=list, max_length=MAX_HISTORY, fail_fast=True, description="Oldest first."
    )

    def entries(self) -> list[Id | tuple[Id, Time | None]]:
        return [entry if isinstance(entry, Id) else (entry.item, entry.time) for entry in self.history]


class ListBody(Body):
    k: int = Field(10, ge=1, le=MAX_K, description="Items in the list.")
    allow: Listed | None = Field(None, description="Only these items may be listed.")
    deny: Listed | None = Field(None, description="These items may not be listed.")


class RecommendBody(ListBody, HistoryBody):
    user: Id | None = Field(None, description="A user of the log. `history` follows their stored one.")
    at: Time | None = Field(None, description="The time of the request. Later events are ignored.")
    repeats: bool | None = Field(None, description="Whether items of the history may be listed.")

    def request(self) -> Request:
        return request_of(
            self.entries(),
            user=self.user,
            k=self.k,
            at=self.at,
            allow=self.allow,
            deny=self.deny,
            repeats=self.repeats,
        )


class BatchBody(Body):
    requests: list[RecommendBody] = Field(max_length=MAX_BATCH, fail_fast=True)


class SimilarBody(ListBody):
    item: Id


class SearchBody(Body):
    text: str = Field("", max_length=200, description="Part of an id or a title, in any case.")


class Batch(BaseModel):
    """One result for each request, in their order, all from one model."""

    results: list[Recommendations]


class Match(BaseModel):
    item: str
    title: str | None


class Matches(BaseModel):
    """An exact id first, then by number of events."""

    items: list[Match]
    model_id: str


class Details(BaseModel):
    model_id: str
    model: str = Field(description="The model's name, as in `asrep train --model`.")
    trained: str = Field(description="When its last training finished.")
    last_event: str | None = Field(description="The time of its newest event; null for a log without times.")
    users: int
    items: int
    events: int
    repeats: bool = Field(description="Whether items of a history are listed, unless a request says.")
    priors: bool = Field(description="Whether /v1/priors works with this model.")
    notes: list[str]


class Health(BaseModel):
    status: str


class Fault(BaseModel):
    detail: str = Field(description="The cause, in words.")
