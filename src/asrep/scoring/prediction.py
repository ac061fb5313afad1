"""A model's answer to a query: a weighted sum of terms, evaluated for the whole catalogue or for candidates.

Shapes: R requests, V items, F features of a term, D the width of an embedding.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from asrep.data.histories import Bools, Floats, Ints
from asrep.kernels import dense, library
from asrep.kernels.sparse import Pairs


@dataclass(eq=False, slots=True)
class DotProducts:
    """One feature: the dot product of the request's vector with the item's embedding."""

    vectors: Floats  # [R, D]
    embeddings: Floats  # [V, D], contiguous
    rounded: dense.Rounded | None = None  # the same embeddings

    def features(self, pairs: Pairs) -> Floats:
        return dense.pair_dots(self.vectors, self.embeddings, pairs.rows, pairs.items)[:, None]

    def add_to(self, scores: Floats, weights: Floats) -> None:
        dense.add_dots(scores, self.vectors * weights, self.embeddings, self.rounded)


@dataclass(eq=False, slots=True)
class ItemFeatures:
    """Features of the item alone, such as its counts. They may differ with the moment of the request."""

    tables: Floats  # [moments, F, V]
    moments: Ints | None = None  # [R] each request's table; None where there is only one

    def features(self, pairs: Pairs) -> Floats:
        if self.moments is None:
            found: Floats = self.tables[0].take(pairs.items, 1).T
            return found
        return self.tables[self.moments[pairs.rows], :, pairs.items]

    def add_to(self, scores: Floats, weights: Floats) -> None:
        if self.moments is None:
            dense.product(weights, self.tables[0], scores, scores)
            return
        for moment, table in enumerate(self.tables):
            rows = np.flatnonzero(self.moments == moment)
            scores[rows] += dense.product(weights[rows], table)


@dataclass(eq=False, slots=True)
class SparseFeatures:
    """Features that are zero for all but a few items of each request."""

    pairs: Pairs  # distinct
    values: Floats  # [pairs, F]
    item_count: int

    def features(self, pairs: Pairs) -> Floats:
        return self.pairs.values_at(self.values, pairs, self.item_count)

    def add_to(self, scores: Floats, weights: Floats) -> None:
        pairs, values = self.pairs, np.ascontiguousarray(self.values)
        if library.built():
            inputs = pairs.offsets, pairs.items, values, np.ascontiguousarray(weights)
            library.call("add_weighted", *inputs, scores, *scores.shape, values.shape[1])
        else:
            scores[pairs.rows, pairs.items] += weighted(values, weights, pairs)


@dataclass(eq=False, slots=True)
class WeightedTerm:
    """One feature: what another term adds to the score of its own prediction."""

    term: "Term"
    weights: Floats  # [R, F]

    def features(self, pairs: Pairs) -> Floats:
        return weighted(self.term.features(pairs), self.weights, pairs)[:, None]

    def add_to(self, scores: Floats, weights: Floats) -> None:
        self.term.add_to(scores, self.weights * weights)


# `features(pairs)` gives [pairs, F], and `add_to(scores, weights)` adds to [R, V] under [R, F] weights.
Term = DotProducts | ItemFeatures | SparseFeatures | WeightedTerm


def weighted(features: Floats, weights: Floats, pairs: Pairs) -> Floats:
    """[pairs]: the sum of each pair's features under its request's weights."""
    sums: Floats = np.einsum("nf,nf->n", features, weights.repeat(pairs.lengths, 0))
    return sums


class Retriever(Protocol):
    """A faster way than the CPU's product to the best items: a GPU, or an index."""

    approximate: bool  # whether it may miss some of the best

    def retrieve(self, prediction: "Prediction", count: int, allowed: Bools | None) -> Ints | None:
        """[R, any number] items, -1 for none, that should hold the `count` best of the allowed ones.

        None where it has no faster way for this prediction.
        """


@dataclass(eq=False, slots=True)
class Prediction:
    """The scores of a query. Whatever depends on the request alone has been computed."""

    terms: Mapping[str, tuple[Term, Floats]]  # by the name of the signal, each with its [R, F] weights
    item_count: int

    @classmethod
    def of(cls, requests: int, item_count: int, **terms: Term) -> "Prediction":
        """The plain sum of terms of one feature each."""
        ones = np.ones((requests, 1), np.float32)
        return cls({name: (term, ones) for name, term in terms.items()}, item_count)

    def __len__(self) -> int:
        return len(next(iter(self.terms.values()))[1])

    def scores(self, candidates: Ints | None = None) -> Floats:
        """[R, V], or [R, C] for C candidates of each request at a cost that ignores the catalogue's size."""
        if candidates is not None:
            total: Floats = np.sum(list(self.contributions(candidates).values()), 0)
            return total
        scores = np.zeros((len(self), self.item_count), np.float32)
        for term, weights in self.terms.values():
            term.add_to(scores, weights)
        return scores

    def contributions(self, candidates: Ints) -> dict[str, Floats]:
        """[R, C] for each signal: its part of the candidates' scores. A candidate of -1 scores as item 0."""
        pairs = Pairs.of_table(np.maximum(candidates, 0))
        return {
            name: weighted(term.features(pairs), weights, pairs).reshape(candidates.shape)
            for name, (term, weights) in self.terms.items()
        }

    def sparse_candidates(self, count: int) -> list[Ints]:
        """[R, at most `count`] for each sparse term: the items that it adds most to, and -1 for none."""
        tables = []
        for term, weights in self.terms.values():
            if isinstance(term, SparseFeatures) and len(term.pairs.items):
                pairs, most = term.pairs, min(count, int(term.pairs.lengths.max()))
                places = dense.largest(weighted(term.values, weights, pairs), pairs.offsets, most)
                items = pairs.items.take(pairs.offsets[:-1, None] + places, mode="clip")
                tables.append(np.where(places < 0, -1, items))
        return tables
