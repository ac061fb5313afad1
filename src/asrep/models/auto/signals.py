"""What the blend weighs: each part's opinion of each item, on scales that no query changes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from asrep.data.histories import NO_TIME, Floats, Histories, Ints
from asrep.models.auto.content import Likeness
from asrep.models.entries import Entries
from asrep.models.linear import Linear, LinearConfig
from asrep.models.trend import Trend
from asrep.nn import ops
from asrep.nn.packing import on
from asrep.nn.predictor import Predictor
from asrep.scoring.query import Query

# Changing one of these changes what stored weights mean.
LINEARS = {  # each with the scale of its predictions
    "follows": (LinearConfig(fade=0.2, ridge=10, together=0), 50.0),
    "goes with": (LinearConfig(fade=0.8, ridge=30, together=0.6), 500.0),
}
_PSEUDO_COUNT = 0.3
_REPURCHASE_FADE = 0.7  # a basket


@dataclass(frozen=True, eq=False)
class Evidence:
    """The signals for a few requests, in this order: products, counts, then the sparse ones."""

    products: list[tuple[Tensor, Tensor]]  # [requests, width] and [width, items]
    counts: Tensor  # [moments, half-lives, items] logarithms
    moments: Ints  # [requests] the row of `counts`
    sparse: list[Entries]

    def scores(self, weights: Floats) -> Tensor:
        """[requests, items] under each request's own weights, [requests, signals]."""
        device, products = self.counts.device, len(self.products)
        dense, rest = weights[:, : -len(self.sparse)], weights[:, -len(self.sparse) :]
        factors = on(device, dense)
        trend = factors[:, products:]
        if len(self.counts) == 1:
            scores = ops.product(trend, self.counts[0])
        else:
            scores = trend.new_empty(len(trend), self.counts.shape[2])
            for moment, counts in enumerate(self.counts):
                rows = on(device, np.flatnonzero(self.moments == moment))
                scores[rows] = trend[rows] @ counts
        for place, (states, columns) in enumerate(self.products):
            ops.product(states * factors[:, place, None], columns, scores, add=True)
        for entries, factor in zip(self.sparse, rest.T, strict=True):
            entries.add_to(scores, factor)
        return scores

    def values(self, items: Ints) -> Floats:
        """[requests, items, signals] for some items of each request."""
        device, places = self.counts.device, np.arange(len(items))[:, None] * self.counts.shape[2] + items
        chosen = on(device, items)
        dense = [ops.product(*pair).gather(1, chosen)[..., None] for pair in self.products]
        dense.append(self.counts[on(device, self.moments)[:, None], :, chosen])
        return np.dstack(
            [torch.cat(dense, 2).cpu().numpy(), *(entries.at(places) for entries in self.sparse)]
        )


@dataclass(frozen=True, eq=False)
class Signals:
    networks: Sequence[Predictor]  # none where the log has no order to learn
    likeness: Likeness | None
    linears: Sequence[Linear]  # as in LINEARS
    trend: Trend
    repeats: bool
    device: torch.device

    @property
    def names(self) -> list[str]:
        counts = ["popularity" if math.isinf(days) else "trend" for days in self.trend.half_lives]
        repurchase = ["bought", "often bought", "lately bought"] * self.repeats
        products = ["network"] * bool(self.networks) + ["content"] * bool(self.likeness)
        return [*products, *counts, *LINEARS, *repurchase]

    @cached_property
    def columns(self) -> Tensor:
        tables = [network.columns for network in self.networks]
        return tables[0] if len(tables) == 1 else torch.cat(tables or [torch.empty(0)])

    def _counts(self, at: Ints) -> tuple[Tensor, Ints]:
        counts, moments = self.trend.counts(at)
        return on(self.device, counts).add_(_PSEUDO_COUNT).log_(), moments

    @cached_property
    def _latest(self) -> Tensor:
        return self._counts(np.array([NO_TIME]))[0]

    def of(self, query: Query) -> Evidence:
        histories, latest = query.histories, self.trend.is_latest(query.at)
        counts, moments = (self._latest, np.zeros(len(query), np.int64)) if latest else self._counts(query.at)
        sparse = []
        for linear, (_, scale) in zip(self.linears, LINEARS.values(), strict=True):
            found = linear.predictions(histories)
            sparse.append(Entries(found.places, np.log1p(found.values * scale)))
        if self.repeats:
            sparse += _repurchase(histories, self.trend.item_count)
        products = []
        if self.networks:  # side by side, so that one product gives their mean
            states = torch.cat([network.states(histories) for network in self.networks], 1)
            products.append((states / len(self.networks), self.columns))
        if self.likeness:
            products.append((self.likeness.states(histories), self.likeness.columns))
        return Evidence(products, counts, moments, sparse)


def _repurchase(histories: Histories, item_count: int) -> list[Entries]:
    """For a user's own items: one, the log of how often, and the log of how often lately."""
    pairs, places = np.unique(histories.owners * item_count + histories.items, return_inverse=True)
    lately = np.bincount(places, _REPURCHASE_FADE**histories.ages)
    return [
        Entries(pairs, values.astype(np.float32))
        for values in (np.ones(len(pairs)), np.log(np.bincount(places)), np.log1p(lately))
    ]
