"""From rows to histories: what is dropped, what is a basket, and in which order it all stands."""

from dataclasses import dataclass

import numpy as np

from asrep.data.histories import NO_TIME, Bools, Histories, Ints, offsets_of
from asrep.data.rows import Rows
from asrep.data.tables.table import Session
from asrep.data.vocabulary import Vocabulary

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Arranged:
    histories: Histories
    users: Vocabulary
    items: Vocabulary
    dropped: dict[str, int]


def arrange(session: Session, rows: Rows, *, k_core: int, keep_order: bool) -> Arranged:
    """The same rows in any order give the same arrays, unless their order stands in for the time."""
    owners, items = rows.users.numbers, rows.items.numbers
    named = len(rows.users.vocabulary)
    by_time = rows.times is not None and not keep_order
    places = rows.times.values if rows.times and by_time else np.arange(len(items))
    if rows.orders:
        owners, places = _join_orders(owners, places, rows.orders.numbers, named)

    kept = np.ones(len(items), bool)
    dropped: dict[str, int] = {}

    def drop(reason: str, rows: Bools) -> None:
        if count := int(np.count_nonzero(kept & rows)):
            dropped[reason] = count
            kept[rows] = False

    drop("repeated header", rows.headers)
    drop("filtered out", rows.filtered)
    drop("no item", items < 0)
    drop("no user", owners < 0)
    drop("no time", places == NO_TIME)
    if k_core > 1:
        drop(f"outside the {k_core}-core", ~_core(owners, items, kept, k_core))

    if dropped:
        owners, places, items = owners[kept], places[kept], items[kept]
    lengths, sold = np.bincount(owners), np.bincount(items) > 0
    unsorted = session.register({"owner": owners, "place": places, "item": items})
    narrow = f"SELECT owner::INT AS owner, place, item::INT AS item FROM {unsorted}"  # sorts faster
    sorted_places, items = session.arrays(f"SELECT place, item FROM ({narrow}) ORDER BY owner, place, item")

    offsets = offsets_of(lengths[lengths > 0])
    opens = np.ones(len(items), bool)
    opens[1:] = sorted_places[1:] != sorted_places[:-1]
    opens[offsets[:-1]] = True
    if rows.times is None:
        times = np.full(len(items), NO_TIME)
    else:
        times = sorted_places if by_time else rows.times.values[sorted_places]
    return Arranged(
        Histories((np.cumsum(sold) - 1)[items], times, opens, offsets),
        rows.users.vocabulary.take(np.flatnonzero(lengths[:named])),
        rows.items.vocabulary.take(np.flatnonzero(sold)),
        dropped,
    )


def _join_orders(users: Ints, places: Ints, orders: Ints, named: int) -> tuple[Ints, Ints]:
    """Give every row of an order its buyer and its earliest time. Some exports state them only once.

    An order is one user's, since orders may be numbered for each user apart. One with no user is a guest's,
    whose history is numbered after the `named` users, by the order's id.
    """
    ordered = np.flatnonzero(orders >= 0)
    order, user = orders[ordered], users[ordered]
    count = order.max(initial=-1) + 1
    lowest, highest = np.full(count, named), np.full(count, -1)
    np.minimum.at(lowest, order, np.where(user < 0, named, user))
    np.maximum.at(highest, order, user)
    buyers = np.where(lowest == highest, lowest, named + np.arange(count))
    owners = users.copy()
    owners[ordered] = np.where(user < 0, buyers[order], user)

    baskets, basket = np.unique(owners[ordered] * count + order, return_inverse=True)
    earliest = np.full(len(baskets), _NEVER)
    np.minimum.at(earliest, basket, np.where(places[ordered] == NO_TIME, _NEVER, places[ordered]))
    places = places.copy()
    places[ordered] = np.where(earliest == _NEVER, NO_TIME, earliest)[basket]
    return owners, places


def _core(owners: Ints, items: Ints, kept: Bools, k: int) -> Bools:
    """The rows left when users and items with fewer than `k` events are removed until there is none."""
    rows = np.flatnonzero(kept)
    while True:
        owner, item = owners[rows], items[rows]
        stay = (np.bincount(owner)[owner] >= k) & (np.bincount(item)[item] >= k)
        if stay.all():
            return np.bincount(rows, minlength=len(kept)) > 0
        rows = rows[stay]
