"""What was in the same orders as the items of a cart, looked up in the stored events."""

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import DAY, Floats, Histories, Ints, offsets_of, ranges
from asrep.data.orders import as_orders, has_baskets
from asrep.kernels.sparse import ItemMatrix, Pairs
from asrep.models.signals.counts import span_days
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
        self._orders = ItemMatrix(
            orders.offsets, orders.items.astype(np.int32), np.ones(len(orders.items), np.float32)
        )
        days = (data.end // 2 - h.times[starts] // 2) / (DAY / 2)
        half_lives = (span_days(data.histories) or 1.0) * np.array(_SPAN_SHARES)[:, None]
        users = h.owners[starts]
        fades = 0.5 ** np.minimum(days / half_lives, 60) * np.minimum(
            _ORDERS_A_USER / np.bincount(users)[users], 1
        )
        self._fades, self._sizes = fades.astype(np.float32), orders.lengths.astype(np.float32) ** -0.5
        counts = np.array(
            [np.bincount(orders.items, row[orders.owners], self.item_count) for row in fades], np.float32
        )
        self.trend = ItemFeatures(np.log(counts + np.float32(0.3))[None])
        self._rarity = (counts[0] + np.float32(1)) ** -0.5
        shared = np.flatnonzero(orders.lengths[orders.owners] > 1)
        recency = days.argsort(kind="stable").argsort()
        shared = shared[(orders.items[shared] * len(days) + recency[orders.owners[shared]]).argsort()]
        self._by_item = Pairs(
            offsets_of(np.bincount(orders.items[shared], minlength=self.item_count)), orders.owners[shared]
        )

    def term(self, cart: Histories) -> SparseFeatures:
        """`FEATURES` of the items that share an order with an item of each cart."""
        lengths = np.minimum(self._by_item.lengths[cart.items], _ORDERS_AN_ITEM)
        orders = self._by_item.items[ranges(self._by_item.offsets[cart.items], lengths)]
        givens = np.arange(len(cart.items)).repeat(lengths)
        order_count = max(len(self._orders), 1)
        keys, places, hits = np.unique(
            cart.owners[givens] * order_count + orders, return_inverse=True, return_counts=True
        )
        sources = Pairs.of_keys(keys, len(cart), order_count)

        def by_order(fade: Floats, power: float) -> Floats:
            """Each order's weight, summed over the cart's items, over a power of each item's total."""
            totals = np.bincount(givens, fade[orders], len(cart.items)) + _PRIOR_ORDERS
            return np.bincount(places, fade[orders] * totals[givens] ** -power, len(keys)).astype(np.float32)

        def summed(weights: Floats | Ints) -> tuple[Pairs, Floats]:
            return self._orders.sum_rows(
                sources, np.multiply(weights, self._sizes[sources.items], dtype=np.float32), self.item_count
            )

        slow, fast = self._fades[:2]
        shares = by_order(slow, 1)
        pairs, share = summed(shares)
        columns = [
            300 * share,
            300 * summed(by_order(fast, 1))[1],
            100 * summed(by_order(slow, 0.5))[1] * self._rarity[pairs.items],
            300 * summed(np.multiply(shares, hits - 1, dtype=np.float32))[1],
            summed(hits)[1],
        ]
        return SparseFeatures(pairs, np.log1p(np.stack(columns, 1)), self.item_count)
