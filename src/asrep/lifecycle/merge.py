"""A later export joined to the stored events, however much the two overlap."""

import numpy as np

from asrep.data.events import Events
from asrep.data.histories import Bools, Histories, Ints, offsets_of
from asrep.errors import InputError


def merged(stored: Events, export: Events) -> tuple[Events, Bools]:
    """Both logs as one, and which of its events are new.

    Stored users and items keep their indices. New items follow in the order of their first events, so the
    items known at any time are a prefix.
    """
    if len(stored.histories.items) and len(export.histories.items) and stored.timed != export.timed:
        has, lacks = ("model's log", "new log") if stored.timed else ("new log", "model's log")
        raise InputError(
            f"The {has} has times and the {lacks} has none, so their events cannot be put in one order. "
            "Name the column with --time-col (or 'none'), or train afresh."
        )
    old, new = stored.histories, export.histories
    users = stored.users.extended(export.users.take(np.flatnonzero(new.lengths[: len(export.users)])).ids)
    by_time = new.items[np.argsort(new.times, kind="stable")]
    items = stored.items.extended(export.items.take(by_time[np.sort(np.unique_all(by_time).indices)]).ids)

    # Guests have no ids, so their events are compared as if they were all one user's.
    old_users = np.where(old.owners < len(stored.users), old.owners, -1)
    guests = np.full(len(new) - len(export.users), -1)
    new_users = np.concatenate([users.find(export.users.ids), guests])[new.owners]
    new_items = items.find(export.items.ids)[new.items]
    overlap = old.times >= new.times.min(initial=np.iinfo(np.int64).max)
    fresh = _surplus(
        np.stack([old_users[overlap], old.times[overlap], old.items[overlap]]),
        np.stack([new_users, new.times, new_items]),
    )

    # Guests' orders stay behind the users: first the stored ones, then the new.
    old_rows = np.where(old_users < 0, old.owners + len(users) - len(stored.users), old_users)
    new_rows, first_guest = new_users[fresh], len(old) + len(users) - len(stored.users)
    orders, numbers = np.unique(new.owners[fresh][new_rows < 0], return_inverse=True)
    new_rows[new_rows < 0] = first_guest + numbers

    rows = np.concatenate([old_rows, new_rows])
    times = np.concatenate([old.times, new.times[fresh]])
    all_items = np.concatenate([old.items, new_items[fresh]])
    if export.timed and not stored.benchmark:
        baskets = np.zeros(len(rows), np.int64)  # the times tell them apart
    else:
        baskets = np.concatenate([old.baskets, len(old.items) + new.baskets[fresh]])
    order = np.lexsort((all_items, baskets, times, rows))
    histories = Histories(
        all_items[order],
        times[order],
        _starts(np.stack([rows[order], times[order], baskets[order]])),
        offsets_of(np.bincount(rows, minlength=first_guest + len(orders))),
    )
    events = Events(histories, users, items, benchmark=stored.benchmark, reading=stored.reading)
    return events, order >= len(old.items)


def _starts(keys: Ints) -> Bools:
    """Which of the sorted [fields, events] differ from the one before."""
    starts = np.ones(keys.shape[1], bool)
    starts[1:] = (keys[:, 1:] != keys[:, :-1]).any(0)
    return starts


def _surplus(old: Ints, new: Ints) -> Bools:
    """Which of the [fields, events] `new` are not in `old`, counting copies: of 3 against 1, the last 2."""
    keys = np.concatenate([old, new], axis=1)
    order = np.lexsort(keys)  # stable, so the old copies of each event come first
    starts = _starts(keys[:, order])
    groups = np.cumsum(starts) - 1
    places = np.arange(len(order)) - np.flatnonzero(starts)[groups]
    old_copies = np.bincount(groups[order < old.shape[1]], minlength=len(order))
    surplus = np.empty(len(order), bool)
    surplus[order] = places >= 2 * old_copies[groups]
    return surplus[old.shape[1] :]
