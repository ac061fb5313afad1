"""`evaluate --task together`: the model's lists for replayed carts, beside simple methods."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from asrep.data.dataset import Dataset
from asrep.data.histories import DAY
from asrep.data.orders import as_orders, has_baskets
from asrep.evaluation.carts import Carts
from asrep.evaluation.case_results import LIST_LENGTH, CaseResults, score_cases
from asrep.evaluation.metrics import HEADLINE
from asrep.evaluation.replay import Replay
from asrep.evaluation.statistics import compared
from asrep.kernels.sparse import Pairs
from asrep.models.base import Model, State
from asrep.models.signals.counts import span_days
from asrep.models.together import Together
from asrep.scoring.prediction import ItemFeatures, Prediction, SparseFeatures
from asrep.scoring.query import Cases, Query, Scorer

_CARTS = 5_000
# Each simple method's half-life as a share of the log's length, and whether it is a cosine.
_SIMPLE = {
    f"{name}{fading}": (share, name == "cosine")
    for name in ("co-purchase counts", "cosine")
    for fading, share in (("", np.inf), (", faded", 1 / 4), (", faded fast", 1 / 32))
}


class _SharedOrders:
    """Scores an item by the orders that it shares with those of the cart. Popularity breaks ties."""

    def __init__(self, data: Dataset, half_life_share: float, cosine: bool) -> None:
        h = as_orders(data.targets, baskets=has_baskets(data.histories))
        half_life = half_life_share * (span_days(data.histories) or 1.0) * DAY
        fades = 0.5 ** ((data.end - h.times[h.basket_starts]) / half_life / 2)
        ones, shape = np.ones(len(h.items), np.float32), (len(fades), data.item_count)
        orders = csr_array((ones, (h.baskets, h.items)), shape).sign() * fades.astype(np.float32)[:, None]
        if cosine:
            orders = orders * (orders.power(2).sum(0) + 1) ** -0.5
        self._orders, self._by_item, self.item_count = orders.tocsr(), orders.T.tocsr(), data.item_count

    def predict(self, query: Query) -> Prediction:
        assert query.cart is not None
        ones = np.ones(len(query.cart.items), np.float32)
        carts = csr_array((ones, query.cart.items, query.cart.offsets), (len(query), self.item_count))
        shared = carts @ self._by_item @ self._orders
        pairs = Pairs(shared.indptr.astype(np.int64), shared.indices.astype(np.int64))
        term = SparseFeatures(pairs, shared.data[:, None], self.item_count)
        ties = ItemFeatures(np.diff(self._by_item.indptr).astype(np.float32)[None, None] * np.float32(1e-9))
        return Prediction.of(len(query), self.item_count, shared=term, ties=ties)


def score_together(
    model: Model,
    weights: State | None,
    fitted_on: Dataset,
    replay: Replay,
    refresh_days: float | None,
    seed: int,
) -> dict[str, Any] | None:
    """The figures that docs/evaluation.md lists for the task. None if no later order has two items."""
    parts: dict[str, list[CaseResults]] = defaultdict(list)

    def score(name: str, scorer: Scorer, cases: Cases, carts: Carts) -> None:
        found = score_cases(scorer, None, cases, repeats=fitted_on.repeats, seed=None)
        parts[name].append(replace(found, users=carts.users))

    every, overlaps = Carts.of(replay, fitted_on, _CARTS, np.random.default_rng(seed)), []
    for current, data, carts in every.refreshes(replay, model, fitted_on, refresh_days):
        together = Together(current, data, weights)
        guests = carts.as_guests().cases(together)
        score("guests", together, guests, carts)
        for name, settings in _SIMPLE.items():
            score(name, _SharedOrders(data, *settings), guests, carts)
        sellers = np.argsort(-together.purchases.trend.tables[0, 0])[:LIST_LENGTH]
        overlaps.append(np.isin(parts["guests"][-1].lists, sellers).mean(1))
        if customers := carts.customers():
            cases = customers.cases(together)
            score("customers", together, cases, customers)
            without_cart = replace(customers.query, excluded=cases.query.excluded)
            score("cart ignored", current, Cases(without_cart, cases.targets), customers)
    if not (results := {name: CaseResults.combined(each) for name, each in parts.items()}):
        return None
    figures: dict[str, Any] = {"customers": None}
    for who, baselines in ("guests", _SIMPLE), ("customers", ["cart ignored"]):
        if own := results.get(who):
            simple = {name: results[name].full for name in baselines}
            figures[who] = compared(own.full, simple, HEADLINE, own.users)
    lists = results["guests"].lists
    coverage = len(np.unique(lists[lists >= 0])) / current.item_count
    return {**figures, "coverage": coverage, "top_seller_overlap": float(np.concatenate(overlaps).mean())}
