"""Answers to requests, many at a time. Python, the command, the export and the server all come here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from asrep.answering.answers import Prior, Priors, Recommendations, RecommendedItem
from asrep.answering.columns import Columns
from asrep.answering.queries import query_of, unknown_types
from asrep.answering.reasons import explained
from asrep.answering.requests import Request, request_of
from asrep.answering.scorers import Scorers
from asrep.data.histories import Bools, Floats, Histories, Ints
from asrep.errors import InputError
from asrep.runtime.caching import cached_property
from asrep.scoring.query import Query, Scorer
from asrep.scoring.ranking import best_of, best_within, chunks, eligible_scores
from asrep.snapshot import Snapshot
from asrep.store import files

MODEL, FALLBACK, UNKNOWN = "model", "fallback", "unknown"


class Engine:
    """A snapshot that is ready to answer, on the device that `pick_device` gave."""

    def __init__(self, snapshot: Snapshot, model_id: str | None = None, device: str = "cpu") -> None:
        self.snapshot, self.device, self.scorers = snapshot, device, Scorers(snapshot, device)
        self._model_id = model_id

    @cached_property
    def model_id(self) -> str:
        return self._model_id or files.model_id_of(self.snapshot)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.snapshot.data.items)

    def allowed(self, allow: Iterable[str] | None, deny: Iterable[str] | None) -> Bools | None:
        """A mask over the catalogue, or None where all is allowed. Unknown ids have no effect."""
        if allow is None and deny is None:
            return None
        # The spare place at the end takes the -1 of unknown ids.
        mask = np.full(len(self.snapshot.items) + 1, allow is None)
        mask[self.snapshot.items.find(allow or ())] = True
        mask[self.snapshot.items.find(deny or ())] = False
        return mask[:-1]

    def eligible(self, request: Request, allowed: Bools | None = None) -> Bools | None:
        """The mask of the items that may be on the request's list, of those `allowed`; None for all."""
        conditions = request.rules and request.rules.conditions
        own = (
            self.allowed(request.allow, request.deny),
            self.columns.meeting(conditions) if conditions else None,
        )
        for mask in self.snapshot.offered, *own:
            if mask is not None:
                allowed = mask if allowed is None else allowed & mask
        return allowed

    def repeats(self, request: Request) -> bool:
        return self.snapshot.repeats if request.repeats is None else request.repeats

    def unknown(self, ids: Sequence[str]) -> list[str]:
        return [ids[place] for place in np.flatnonzero(self.snapshot.items.find(ids) < 0).tolist()]

    def sources(self, query: Query, scorer: Scorer | None = None) -> Iterator[tuple[str, Scorer, Ints]]:
        """What answers which rows: `scorer` or the model, and the fallback for empty histories."""
        known = query.histories.lengths > 0
        for source, answering, rows in (
            (MODEL, scorer or self.snapshot.model, known.nonzero()[0]),
            (FALLBACK, self.snapshot.fallback, (~known).nonzero()[0]),
        ):
            if len(rows):
                yield source, answering, rows

    def recommend(self, requests: Sequence[Request], allowed: Bools | None = None) -> list[Recommendations]:
        """The answer that each request would get alone. `allowed` binds them all."""
        return self._answers(*query_of(self.snapshot, requests), requests, None, allowed)

    def similar(self, request: Request, allowed: Bools | None = None) -> Recommendations:
        """The items nearest to the one item of `request`."""
        requests = [replace(request, repeats=False)]
        return self._answers(*query_of(self.snapshot, requests), requests, self.scorers.similar, allowed)[0]

    def together(
        self, cart: Sequence[str], request: Request, allowed: Bools | None = None
    ) -> Recommendations:
        """What else goes with the items of `cart`. With none of them known, what `recommend` gives."""
        if not cart:
            raise InputError("together needs at least one item.")
        query, (unknown,) = query_of(self.snapshot, [request])
        ids, scorer = list(dict.fromkeys(cart)), None
        items = self.snapshot.items.find(ids)
        if (items >= 0).any():
            scorer = self.scorers.together
            query = scorer.asking(query, Histories.of_lists([items[items >= 0].tolist()]))
        return self._answers(query, [(*self.unknown(ids), *unknown)], [request], scorer, allowed)[0]

    def rank(self, given: Sequence[str], request: Request, allowed: Bools | None = None) -> Recommendations:
        """The given items in order, at a cost that follows their number.

        Only rules and `allowed` drop any.
        """
        query, (unknown,) = query_of(self.snapshot, [request])
        ids, rules = list(dict.fromkeys(given)), request.rules
        found, conditions = self.snapshot.items.find(ids), rules.conditions if rules else ()
        items = np.sort(found[found >= 0])
        kept = self.columns.meeting(conditions, items)
        items = items[kept if allowed is None else kept & allowed[items]]
        ((source, scorer, _),) = self.sources(query)
        caps, listed = [self.columns.caps(rules)], []
        if len(items):
            asked = replace(query, excluded=None)
            scores = eligible_scores(scorer.predict(query), asked, repeats=True, candidates=items[None])
            if (offered := self.snapshot.offered) is not None:  # the others go behind all that is offered
                scores[0, ~offered[items]] -= np.ptp(scores) + 1
            top = best_within(scores, len(items), query, caps, items[None])
            listed = list(self._entries(scorer, query, top.items[0], top.scores[0], source, request.explain))
        strangers = self.unknown(ids)
        # An unknown item has no attributes, so it meets only conditions that exclude.
        if all(each.among is None and each.low is None and each.high is None for each in conditions):
            lowest = listed[-1].score if listed else 0.0
            listed += [RecommendedItem(item, lowest - 1, UNKNOWN) for item in strangers]
        return self._answer(tuple(listed), (*strangers, *unknown), request)

    def priors(self, request: Request) -> Priors:
        query, (unknown,) = query_of(self.snapshot, [request])
        if not self.has_priors:
            raise InputError(
                f"This {self.snapshot.name} model generates no prior items for a request. "
                "One trained with --model asrep does."
            )
        made = self.snapshot.model.priors(query.histories) if len(query.histories.items) else None
        ids, titles = self.snapshot.items.ids, self.snapshot.titles
        items = [] if made is None else made.items.tolist()
        return Priors(tuple(Prior(ids[item], titles[item] or None) for item in items), unknown, self.model_id)

    @cached_property
    def has_priors(self) -> bool:
        query, _ = query_of(self.snapshot, [request_of(self.snapshot.items.ids[:1])])
        return self.snapshot.model.priors(query.histories) is not None

    def _answers(
        self,
        query: Query,
        unknown: Sequence[tuple[str, ...]],
        requests: Sequence[Request],
        scorer: Scorer | None,
        allowed: Bools | None,
    ) -> list[Recommendations]:
        settings = [(self.repeats(request), request.exact) for request in requests]
        lists: list[tuple[RecommendedItem, ...]] = [()] * len(requests)
        for source, answering, members in self.sources(query, scorer):
            for setting in set(settings):
                rows = [row for row in members.tolist() if settings[row] == setting]
                for chunk, part in _chunks(query, rows, answering.item_count):
                    found = self._lists(answering, part, [requests[row] for row in chunk], source, allowed)
                    for row, items in zip(chunk, found, strict=True):
                        lists[row] = items
        return list(map(self._answer, lists, unknown, requests))

    def _answer(
        self, items: tuple[RecommendedItem, ...], unknown: tuple[str, ...], request: Request
    ) -> Recommendations:
        if unknown or request.allow:
            unknown = tuple(dict.fromkeys((*unknown, *self.unknown(request.allow or ()))))
        return Recommendations(items, unknown, self.model_id, unknown_types(self.snapshot, request))

    def _lists(
        self, scorer: Scorer, query: Query, requests: list[Request], source: str, allowed: Bools | None
    ) -> Iterator[tuple[RecommendedItem, ...]]:
        """For requests that agree on `repeats` and `exact`."""
        masks = [self.eligible(request, allowed) for request in requests]
        mask = masks[0]
        if any(each is not mask for each in masks):
            mask = np.array([np.ones(scorer.item_count, bool) if each is None else each for each in masks])
        top = best_of(
            scorer.predict(query),
            query,
            max(request.k for request in requests),
            repeats=self.repeats(requests[0]),
            allowed=mask,
            caps=[self.columns.caps(request.rules) for request in requests],
            retriever=self.scorers.retriever(exact=requests[0].exact),
        )
        for row, request in enumerate(requests):
            own = query.take(np.array([row])) if request.explain else query
            yield self._entries(
                scorer, own, top.items[row, : request.k], top.scores[row], source, request.explain
            )

    def _entries(
        self, scorer: Scorer, query: Query, items: Ints, scores: Floats, source: str, explain: bool
    ) -> tuple[RecommendedItem, ...]:
        """One list. To explain it, `query` must be its request alone."""
        ids, titles = self.snapshot.items.ids, self.snapshot.titles
        entries = [
            RecommendedItem(ids[item], score, source, titles[item] or None)
            for item, score in zip(items.tolist(), scores.tolist(), strict=False)
            if item >= 0
        ]
        if explain:
            reasons = explained(scorer, query, items[items >= 0], self.scorers.rivals)
            entries = [
                replace(entry, reason=reason, because=tuple(ids[item] for item in because))
                for entry, (reason, because) in zip(entries, reasons, strict=True)
            ]
        return tuple(entries)


def _chunks(query: Query, rows: list[int], item_count: int) -> Iterator[tuple[list[int], Query]]:
    """The rows in groups of bounded memory, each with its query."""
    if len(query) == len(rows) == 1:  # spares a single request two copies of itself
        yield [0], query
    elif rows:
        members = np.array(rows)
        for part in chunks(query.take(members), item_count):
            yield members[part].tolist(), query.take(members[part])
