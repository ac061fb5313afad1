"""Answers to requests, many at a time. Python, the command, the export and the server all come here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asrep.data.histories import Bools, Floats, Ints
from asrep.errors import InputError
from asrep.kernels.dense import unit_rows
from asrep.models.base import Model
from asrep.recommender.answers import Prior, Priors, Recommendations, RecommendedItem
from asrep.recommender.queries import query_of
from asrep.recommender.requests import Request, request_of
from asrep.scoring.prediction import DotProducts, Prediction, Retriever
from asrep.scoring.query import Query, Scorer
from asrep.scoring.ranking import best_of, chunks
from asrep.store import files
from asrep.store.snapshot import Snapshot

MODEL, FALLBACK = "model", "fallback"


@dataclass(frozen=True, eq=False)
class _Cosines:
    """Scores each item by its cosine with the one item of a history."""

    directions: Floats  # [items, dim] of unit length

    @property
    def item_count(self) -> int:
        return len(self.directions)

    def predict(self, query: Query) -> Prediction:
        cosines = DotProducts(self.directions[query.histories.items], self.directions)
        return Prediction.of(len(query), self.item_count, similar=cosines)


class Engine:
    """A snapshot that is ready to answer, on the device that `pick_device` gave."""

    def __init__(self, snapshot: Snapshot, model_id: str | None = None, device: str = "cpu") -> None:
        self.snapshot = snapshot
        self._model_id = model_id
        self.retriever: Retriever | None = None
        if device != "cpu":
            from asrep.scoring.gpu import GpuRetriever

            self.retriever = GpuRetriever(device)

    @cached_property
    def model_id(self) -> str:
        return self._model_id or files.model_id(files.checksums(files.encode(self.snapshot)))

    def allowed(self, allow: Iterable[str] | None, deny: Iterable[str] | None) -> Bools | None:
        """A mask over the catalogue, or None where all is allowed. Unknown ids have no effect."""
        if allow is None and deny is None:
            return None
        # The spare place at the end takes the -1 of unknown ids.
        mask = np.full(len(self.snapshot.items) + 1, allow is None)
        mask[self.snapshot.items.find(allow or ())] = True
        mask[self.snapshot.items.find(deny or ())] = False
        return mask[:-1]

    def unknown(self, ids: Sequence[str]) -> list[str]:
        return [ids[place] for place in np.flatnonzero(self.snapshot.items.find(ids) < 0).tolist()]

    def sources(self, query: Query) -> Iterator[tuple[str, Model, Ints]]:
        """Which model answers which rows of the query."""
        known = query.histories.lengths > 0
        for source, model, rows in (
            (MODEL, self.snapshot.model, np.flatnonzero(known)),
            (FALLBACK, self.snapshot.fallback, np.flatnonzero(~known)),
        ):
            if len(rows):
                yield source, model, rows

    def recommend(self, requests: Sequence[Request], allowed: Bools | None = None) -> list[Recommendations]:
        """The answer that each request would get alone. `allowed` binds them all."""
        query, unknown = query_of(self.snapshot, requests)
        default = self.snapshot.repeats
        repeats = [default if request.repeats is None else bool(request.repeats) for request in requests]
        lists: list[tuple[RecommendedItem, ...]] = [()] * len(requests)
        for source, model, members in self.sources(query):
            for setting in set(repeats):
                rows = members[np.array(repeats)[members] == setting]
                for chunk, part in _chunks(query, rows, model.item_count):
                    found = self._lists(
                        model, part, [requests[row] for row in chunk], source, setting, allowed
                    )
                    for row, items in zip(chunk, found, strict=True):
                        lists[row] = items
        return [Recommendations(*answer, self.model_id) for answer in zip(lists, unknown, strict=True)]

    def similar(self, request: Request, allowed: Bools | None = None) -> Recommendations:
        """The items nearest to the one item of `request`, or else those recommended after it."""
        query, (unknown,) = query_of(self.snapshot, [request])
        ((source, model, _),) = self.sources(query)
        scorer = self._cosines if self._cosines and source == MODEL else model
        return Recommendations(
            self._lists(scorer, query, [request], source, False, allowed)[0], unknown, self.model_id
        )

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

    @cached_property
    def _cosines(self) -> _Cosines | None:
        vectors = self.snapshot.model.item_vectors()
        return None if vectors is None else _Cosines(unit_rows(vectors))

    def _lists(
        self,
        scorer: Scorer,
        query: Query,
        requests: list[Request],
        source: str,
        repeats: bool,
        allowed: Bools | None,
    ) -> list[tuple[RecommendedItem, ...]]:
        masks = [self.allowed(request.allow, request.deny) for request in requests]
        if any(mask is not None for mask in masks):
            shared = np.ones(scorer.item_count, bool) if allowed is None else allowed
            allowed = np.array([shared if mask is None else shared & mask for mask in masks])
        k = max(request.k for request in requests)
        top = best_of(
            scorer.predict(query), query, k, repeats=repeats, allowed=allowed, retriever=self.retriever
        )
        ids, titles = self.snapshot.items.ids, self.snapshot.titles
        return [
            tuple(
                RecommendedItem(ids[item], score, source, titles[item] or None)
                for item, score in zip(items[: request.k].tolist(), values[: request.k].tolist(), strict=True)
                if item >= 0
            )
            for request, items, values in zip(requests, top.items, top.scores, strict=True)
        ]


def _chunks(query: Query, rows: Ints, item_count: int) -> Iterator[tuple[list[int], Query]]:
    """The rows in groups of bounded memory, each with its query."""
    if len(query) == len(rows) == 1:  # spares a single request two copies of itself
        yield [0], query
    elif len(rows):
        for part in chunks(query.take(rows), item_count):
            yield rows[part].tolist(), query.take(rows[part])
