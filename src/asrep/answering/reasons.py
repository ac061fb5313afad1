"""Why an item is on a list: the signal that lifts it most, and the history's items that it owes that to."""

from dataclasses import replace

import numpy as np

from asrep.data.histories import Floats, Ints
from asrep.models.blend import REPEAT_CORRECTION
from asrep.models.signals.registry import SIGNALS
from asrep.models.together import CO_PURCHASES, ORDER_TREND
from asrep.scoring.query import Query, Scorer

TRENDING, BOUGHT_BEFORE = "trending", "bought before"
_REASONS = {
    **{name: kind.reason for name, kind in SIGNALS.items()},
    REPEAT_CORRECTION: BOUGHT_BEFORE,
    CO_PURCHASES: "goes with",
    ORDER_TREND: TRENDING,
    "similar": "similar",
}
_TRIED = 24  # the newest distinct items of a history are each left out in turn, and so are the listed ones
_NAMED = 3  # the most items behind one reason
_LEAST_SHARE = 0.3  # of the largest drop, for another item to be named too

Reason = tuple[str, list[int]]  # in words, and the items behind it


def explained(scorer: Scorer, query: Query, items: Ints, common_items: Ints) -> list[Reason]:
    """The reason for each of `items` on the list of a single request, and the items behind it.

    Scores count against the mean of `common_items`, since only differences between items make a list.
    """
    if not len(items) or not len(query.histories.items):
        return [(TRENDING, [])] * len(items)
    candidates, own = np.concatenate([items, common_items])[None], query.histories.items
    parts = scorer.predict(query).contributions(candidates)
    leads: dict[str, Floats] = {}
    for name, part in parts.items():
        reason = _REASONS[name]
        leads[reason] = leads.get(reason, 0) + _leads(part, len(items))[0]
    total, repeated = np.sum(list(leads.values()), 0), np.isin(items, own)
    if BOUGHT_BEFORE in leads:
        leads[BOUGHT_BEFORE] = np.where(repeated, leads[BOUGHT_BEFORE], -np.inf)
    reasons = [list(leads)[best] for best in np.argmax(list(leads.values()), 0)]
    tried = np.union1d(list(dict.fromkeys(own[::-1].tolist()))[:_TRIED], items[repeated][: 4 * _TRIED])
    drops = total - _leads_without(scorer, query, tried, candidates, len(items))
    return [
        (reason, [] if reason == TRENDING else _largest(tried, column))
        for reason, column in zip(reasons, drops.T, strict=True)
    ]


def _leads(scores: Floats, count: int) -> Floats:
    """[rows, count] the first columns, less the mean of the others."""
    leads: Floats = scores[:, :count] - scores[:, count:].mean(1, keepdims=True)
    return leads


def _leads_without(scorer: Scorer, query: Query, tried: Ints, candidates: Ints, count: int) -> Floats:
    """[tried, count] the leads with each of `tried` left out; zeros where no history or cart is left."""
    copies = query.take(np.zeros(len(tried), np.int64))
    h, cart = copies.histories, copies.cart
    h, cart = h.keep(h.items != tried[h.owners]), cart and cart.keep(cart.items != tried[cart.owners])
    rows, leads = np.flatnonzero((cart or h).lengths), np.zeros((len(tried), count), np.float32)
    if len(rows):
        prediction = scorer.predict(replace(copies, histories=h, cart=cart).take(rows))
        leads[rows] = _leads(prediction.scores(candidates.repeat(len(rows), 0)), count)
    return leads


def _largest(tried: Ints, drops: Floats) -> list[int]:
    order = np.argsort(-drops, kind="stable")[:_NAMED]
    return [int(tried[place]) for place in order if drops[place] > max(_LEAST_SHARE * drops.max(), 1e-5)]
