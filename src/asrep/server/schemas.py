"""The bodies of requests and answers, and their limits."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from asrep.answering.answers import Recommendations
from asrep.answering.people import MAX_AUDIENCE_ITEMS
from asrep.answering.requests import Request, request_of

MAX_BODY = 1 << 20
MAX_HISTORY = 1_000
MAX_K = 1_000
MAX_BATCH = 256
MAX_LISTED = 50_000
MAX_CART = 100
MAX_RANKED = 10_000
MAX_AUDIENCE = 100_000

Id = str | int
Time = Annotated[str | float, Field(description="ISO 8601, or Unix seconds or milliseconds; UTC by default.")]
Listed = Annotated[list[Id], Field(max_length=MAX_LISTED, fail_fast=True)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Event(Body):
    """An item with its time and type. Events of equal time are one basket."""

    item: Id
    time: Time | None = None
    type: Id | None = None


def _form(entry: object) -> str:
    return "event" if isinstance(entry, dict | Event) else "id"


# With the form told first, a fault is reported against that form alone.
Entry = Annotated[Annotated[Id, Tag("id")] | Annotated[Event, Tag("event")], Discriminator(_form)]


class HistoryBody(Body):
    history: list[Entry] = Field(
        default_factory=list, max_length=MAX_HISTORY, fail_fast=True, description="Oldest first."
    )

    def entries(self) -> list[Id | dict[str, object]]:
        return [entry if isinstance(entry, Id) else vars(entry) for entry in self.history]


class RulesBody(Body, ABC):
    filter: dict[str, Any] | None = Field(
        None,
        description=(
            'By catalogue column: a value, a list of values, or an object with "min", "max", "in" or "not".'
        ),
    )
    max_per: dict[str, int] | None = Field(
        None, description="By catalogue column, the most items that share a value."
    )
    max_repeats: int | None = Field(None, ge=0, description="The most items from the history.")
    explain: bool = Field(False, description="Give each item's `reason` and `because`.")
    exact: bool = Field(False, description="Score every item, even in a large catalogue.")

    def request(self) -> Request:
        """Every field is the argument of `request_of` with that name, apart from the items asked about."""
        fields = {
            name: value for name, value in vars(self).items() if name not in ("history", "item", "items")
        }
        return request_of(self.entries(), **fields)

    @abstractmethod
    def entries(self) -> list[Id | dict[str, object]]:
        """The history."""


class ListBody(RulesBody):
    k: int = Field(10, ge=1, le=MAX_K, description="Items in the list.")
    allow: Listed | None = Field(None, description="Only these items may be listed.")
    deny: Listed | None = Field(None, description="These items may not be listed.")


class PersonBody(HistoryBody):
    user: Id | None = Field(None, description="A user of the log. `history` follows their stored one.")
    at: Time | None = Field(None, description="The time of the request. Later events are ignored.")


class RecommendBody(PersonBody, ListBody):
    repeats: bool | None = Field(None, description="Whether items of the history may be listed.")


class TogetherBody(RecommendBody):
    items: list[Id] = Field(
        min_length=1, max_length=MAX_CART, fail_fast=True, description="The product, or the cart."
    )


class RankBody(PersonBody, RulesBody):
    items: list[Id] = Field(max_length=MAX_RANKED, fail_fast=True, description="The items to put in order.")


class AudienceBody(Body):
    items: list[Id] = Field(min_length=1, max_length=MAX_AUDIENCE_ITEMS, fail_fast=True)
    k: int = Field(100, ge=1, le=MAX_AUDIENCE, description="Users in the audience.")
    new_buyers: bool = Field(False, description="Only users who have had none of the items.")


class BatchBody(Body):
    requests: list[RecommendBody] = Field(max_length=MAX_BATCH, fail_fast=True)


class SimilarBody(ListBody):
    item: Id

    def entries(self) -> list[Id | dict[str, object]]:
        return [self.item]


class SearchBody(Body):
    text: str = Field(
        "", max_length=200, description="Part of an id or a title, in any case, with or without accents."
    )
    count: int = Field(10, ge=1, le=MAX_K)


class Batch(BaseModel):
    """One result for each request, in their order, all from one model."""

    results: list[Recommendations]


class Match(BaseModel):
    item: str
    title: str | None


class Matches(BaseModel):
    """An exact id first, then by number of events."""

    items: list[Match]
    more: bool
    model_id: str


class Column(BaseModel):
    """A column of the catalogue that rules can name."""

    name: str
    kind: Literal["number", "text"]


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
    columns: list[Column]
    types: list[str] = Field(description="The types of event that the model tells apart.")
    personal: bool = Field(description="Whether /v1/history and /v1/audience are on.")


class Health(BaseModel):
    status: str


class Fault(BaseModel):
    detail: str = Field(description="The cause, in words.")
