"""A snapshot that is ready to answer. Python, the command, the export and the server all ask it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from reprlib import repr as brief

import numpy as np

from asrep.answering.answers import Prior, Priors, Recommendations, RecommendedItem
from asrep.answering.constraints import Constraints
from asrep.answering.lists import Lists, make_lists
from asrep.answering.queries import query_of
from asrep.answering.requests import RANK, SIMILAR, TOGETHER, Request, request_of
from asrep.answering.scorers import MODEL, UNKNOWN, Scorers
from asrep.data.attributes import SEPARATOR, Attribute, TextAttribute
from asrep.data.event_types import type_code
from asrep.data.histories import Bools, Histories
from asrep.errors import InputError
from asrep.runtime.caching import cached_property
from asrep.scoring.query import Query
from asrep.snapshot import Snapshot
from asrep.store import files

_TITLE = "title"


class Engine:
    """Turns requests into queries, and lists back into ids. `device` is one that `pick_device` gave."""

    def __init__(self, snapshot: Snapshot, model_id: str | None = None, device: str = "cpu") -> None:
        self.snapshot, self.device, self.scorers = snapshot, device, Scorers(snapshot, device)
        self._model_id = model_id
        self.prepared: set[object] = set()  # the `Request.kinds` that it has answered

    @cached_property
    def model_id(self) -> str:
        return self._model_id or files.model_id_of(self.snapshot)

    def answer(self, requests: Sequence[Request], allowed: Bools | None = None) -> list[Recommendations]:
        """The answer that each request would get alone. The mask `allowed` binds them all."""
        answers: dict[int, Recommendations] = {}
        for question in {request.question for request in requests}:
            places = [place for place, request in enumerate(requests) if request.question == question]
            asked, constraints = [requests[place] for place in places], []
            shared: dict[object, Constraints] = {}
            for request in asked:  # those without rules share their constraints, and so a search of the index
                key = id(request) if request.rules or question == RANK else (request.k, request.repeats)
                constraints.append(
                    shared.get(key) or shared.setdefault(key, self.constraints(request, allowed))
                )
            given = self._given(asked) if question in (TOGETHER, SIMILAR) else None
            lists, sources = self.lists(question, query_of(self.snapshot, asked), given, constraints)
            for row, place in enumerate(places):
                answers[place] = self._answer(
                    asked[row], constraints[row], self._entries(lists, row, sources[row])
                )
        self.prepared.update(*(request.kinds for request in requests))
        return [answers[place] for place in range(len(requests))]

    def constraints(self, request: Request, allowed: Bools | None = None) -> Constraints:
        """What the request's rules ask of its list, within the mask `allowed`."""
        repeats = self.snapshot.repeats if request.repeats is None else request.repeats
        constraints, offered = (
            Constraints(request.k, repeats and request.question != SIMILAR),
            self.snapshot.offered,
        )
        if request.question == RANK:
            items = self.snapshot.items.find(request.items)
            behind = None if offered is None else ~offered
            constraints, offered = (
                Constraints(len(items), True, among=np.sort(items[items >= 0]), behind=behind),
                None,
            )
        for mask in offered, allowed:
            if mask is not None:
                constraints.allow(mask)
        for rule in request.rules:
            rule.apply(constraints, self)
        return constraints

    def lists(
        self, question: str, people: Query, given: Histories | None, constraints: Sequence[Constraints]
    ) -> tuple[Lists, list[str]]:
        """The lists for one question, and the source of each. `given` has carts, or items to match."""
        parts, sources = [], [MODEL] * len(people)
        if question == RANK:  # only rules drop an item
            people = replace(people, excluded=None)
        for source, scorer, rows, query in self.scorers.routed(question, people, given):
            own = [constraints[row] for row in rows.tolist()]
            parts.append(
                (
                    rows,
                    make_lists(
                        scorer,
                        query,
                        own,
                        self.scorers.retriever,
                        common_items=lambda: self.scorers.common_items,
                    ),
                )
            )
            for row in rows.tolist():
                sources[row] = source
        return Lists.gathered(len(people), parts), sources

    def _given(self, requests: Sequence[Request]) -> Histories:
        if not all(request.items for request in requests):
            raise InputError(f"{requests[0].question} needs at least one item.")
        found = (self.snapshot.items.find(request.items).tolist() for request in requests)
        return Histories.of_lists([[item for item in items if item >= 0] for items in found])

    def _entries(self, lists: Lists, row: int, source: str) -> list[RecommendedItem]:
        ids, titles = self.snapshot.items.ids, self.snapshot.titles
        scored = zip(lists.items[row].tolist(), lists.scores[row].tolist(), strict=True)
        entries = [
            RecommendedItem(ids[item], score, source, titles[item] or None)
            for item, score in scored
            if item >= 0
        ]
        for place, (reason, because) in enumerate(lists.reasons.get(row, ())):
            entries[place] = replace(
                entries[place], reason=reason, because=tuple(ids[item] for item in because)
            )
        return entries

    def _answer(
        self, request: Request, constraints: Constraints, entries: list[RecommendedItem]
    ) -> Recommendations:
        strangers = self.unknown(request.items)
        if request.question == RANK and not constraints.needs_attributes:
            lowest = entries[-1].score if entries else 0.0
            entries += [RecommendedItem(item, lowest - 1, UNKNOWN) for item in strangers]
        unknown = *strangers, *self.unknown([event.item for event in request.history]), *constraints.unknown
        types = dict.fromkeys(event.type for event in request.history if event.type)
        unknown_types = tuple(name for name in types if not type_code(self.snapshot.events.types, name))
        return Recommendations(tuple(entries), tuple(dict.fromkeys(unknown)), self.model_id, unknown_types)

    def unknown(self, ids: Sequence[str]) -> list[str]:
        """Those of the ids that the model does not know."""
        found = self.snapshot.items.find(ids).tolist() if ids else []
        return [name for name, item in zip(ids, found, strict=True) if item < 0]

    def mask(self, ids: Iterable[str]) -> Bools:
        """[items] true for these ids. Unknown ones have no effect."""
        mask = np.zeros(len(self.snapshot.items) + 1, bool)  # the spare place takes the -1 of unknown ids
        mask[self.snapshot.items.find(ids)] = True
        return mask[:-1]

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        return self.snapshot.data.items.attributes

    def column(self, name: str) -> Attribute:
        """An attribute of the items, or their titles, by its name in any case."""
        attributes, wanted = self.attributes, name.strip().casefold()
        found = (
            name
            if name in attributes
            else next((each for each in attributes if each.casefold() == wanted), None)
        )
        if found is not None:
            return attributes[found]
        titled = any(self.snapshot.titles)
        if titled and wanted == _TITLE:
            return self._titles
        choices = ", ".join(map(repr, [*attributes, *[_TITLE] * titled]))
        fix = "" if attributes else " To add some: asrep update MODEL --trend-only --catalog FILE"
        raise InputError(
            f"The model's catalogue has no column {brief(name)}. Columns: {choices or 'none'}.{fix}"
        )

    @cached_property
    def _titles(self) -> TextAttribute:
        return TextAttribute.of([title.replace(SEPARATOR, " ") for title in self.snapshot.data.items.titles])

    def priors(self, request: Request) -> Priors:
        """The items that the model generates ahead of the request's history."""
        if not self.has_priors:
            raise InputError(
                f"This {self.snapshot.name} model generates no prior items for a request. "
                "One trained with --model asrep does."
            )
        histories = query_of(self.snapshot, [request]).histories
        made = self.snapshot.model.priors(histories) if len(histories.items) else None
        ids, titles = self.snapshot.items.ids, self.snapshot.titles
        items = tuple(
            Prior(ids[item], titles[item] or None) for item in ([] if made is None else made.items.tolist())
        )
        unknown = self.unknown([event.item for event in request.history])
        return Priors(items, tuple(dict.fromkeys(unknown)), self.model_id)

    @cached_property
    def has_priors(self) -> bool:
        query = query_of(self.snapshot, [request_of(self.snapshot.items.ids[:1])])
        return self.snapshot.model.priors(query.histories) is not None
