"""What counts as bought together: a basket, or a visit where the log has no baskets."""

from dataclasses import replace

import numpy as np

from asrep.data.histories import NO_TIME, VISIT, Histories

_IN_BASKETS = 0.2  # the share of events that have a basket mate, from which a log has baskets
_UNTIMED_VISIT = 10  # events in a row


def has_baskets(histories: Histories) -> bool:
    """Whether events often share a basket."""
    basket_starts = histories.basket_starts[: 1 << 22]
    return bool(
        len(basket_starts) and 1 - np.mean(basket_starts & np.append(basket_starts[1:], True)) >= _IN_BASKETS
    )


def as_orders(histories: Histories, *, baskets: bool) -> Histories:
    """The same events, with a basket for each order. Without `baskets`, an order is a visit."""
    h = histories
    if baskets or not len(h.items):
        return h
    places = np.arange(len(h.items)) - h.offsets[h.owners]
    if h.times[0] == NO_TIME:
        return replace(h, basket_starts=places % _UNTIMED_VISIT == 0)
    return replace(h, basket_starts=(places == 0) | (np.diff(h.times // 2, prepend=0) > VISIT // 2))
