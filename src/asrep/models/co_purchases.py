"""What was in the same orders as the items of a cart, looked up in the stored events."""

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import Histories, days_between, offsets_of, ranges, sums_by
from asrep.data.orders import as_orders, has_baskets
from asrep.kernels.sparse import ItemMatrix, Pairs
from asrep.models.signals.counts import faded, half_lives_for
from asrep.scoring.prediction import ItemFeatures, SparseFeatures

_ORDERS_AN_ITEM = 600  # the newest, so that a best-seller costs no more than this
_ORDERS_A_USER = 200  # past which each counts for less, so that no robot decides what goes together
_SPAN_SHARES = 1 / 4, 1 / 32, 1 / 256  # the half-lives, as shares of the log's length
_PRIOR_ORDERS = 3.0  # makes the shares of a rare item smaller


class CoPurchases:
    """An index from each item to its orders.

    It is built from the events, so it is always as fresh as they are.
    Stored weights refer to its features, so these and their constants may not change.
    """

    # Each with its default weight.
    FEATURES = (
        ("share", -0.05),
        ("recent share", -0.3),
        ("cosine", 3.2),
        ("shared orders", 0.25),
        ("count", 0.1),
    )
    TRENDS = (("slow", -0.1), ("fast", 0.2), ("fastest", -0.15))

    def __init__(self, data: Dataset) -> None:
        h, self.item_count = data.recent_targets, data.item_count
        self.baskets = has_baskets(data.histories)
        h = as_orders(h, baskets=self.baskets)
        starts = h.basket_offsets[:-1]
        orders = Histories(h.items, h.times, h.basket_starts, h.basket_offsets).distinct()
        days, users = days_between(h.times[starts], data.end), h.owners[starts]
        fades = faded(days, half_lives_for(data.histories, *_SPAN_SHARES))
        fades *= np.minimum(_ORDERS_A_USER / np.bincount(users)[users], 1)
        counts = sums_by(orders.items, (row.repeat(orders.lengths) for row in fades), self.item_count)
        self.trend = ItemFeatures(np.log(counts + np.float32(0.3))[None])
        self._rarity = (counts[0] + np.float32(1)) ** -0.5
        shared = np.flatnonzero(orders.lengths > 1)
        shared = shared[days[shared].argsort(kind="stable")]
        orders, (slow, fast) = orders.take(shared), fades[:2, shared]
        entries = np.ones(len(orders.items), np.float32)
        self._orders = ItemMatrix(orders.offsets, orders.items.astype(np.int32), entries)
        by_item = self._orders.transposed(self.item_count)
        lengths = np.minimum(np.diff(by_item.offsets), _ORDERS_AN_ITEM)
        newest = by_item.items[ranges(by_item.offsets[:-1], lengths)]
        self._by_item = ItemMatrix(offsets_of(lengths), newest, self._orders.values)
        # A feature sums, over a cart's items and their orders, the item's factor times the order's.
        owners, ones = np.arange(self.item_count).repeat(lengths), np.ones(self.item_count)
        totals = sums_by(owners, (slow[newest], fast[newest]), self.item_count)
        by_slow, by_fast = 1 / (totals + _PRIOR_ORDERS)
        self._item_factors = np.stack([by_slow, by_fast, by_slow**0.5, by_slow, ones], 1, dtype=np.float32)
        factors = np.stack([300 * slow, 300 * fast, 100 * slow, 300 * slow, np.ones(len(slow))], 1)
        self._order_factors = (factors / np.sqrt(orders.lengths)[:, None]).astype(np.float32)

    def term(self, cart: Histories) -> SparseFeatures:
        """`FEATURES` of the items that share an order with an item of each cart."""
        factors, order_count = self._item_factors.take(cart.items, 0), max(len(self._orders), 1)
        orders, weights = self._by_item.sum_rows(Pairs(cart.offsets, cart.items), factors, order_count)
        weights[:, 3] *= weights[:, 4] - 1  # the order's other items in the cart
        weights *= self._order_factors.take(orders.items, 0)
        pairs, values = self._orders.sum_rows(orders, weights, self.item_count)
        values[:, 2] *= self._rarity.take(pairs.items)
        return SparseFeatures(pairs, np.log1p(values), self.item_count)
