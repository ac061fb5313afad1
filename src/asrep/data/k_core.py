"""Parts of a log: its k-core, and a sample of its users."""

from dataclasses import replace

import numpy as np

from asrep.data import large_arrays
from asrep.data.events import Events
from asrep.data.histories import Histories, Ints, offsets_of


def k_core_of(histories: Histories, k: int) -> Histories:
    """The events that are left when users and items with fewer than `k` are removed until there are none.

    Users and items keep their numbers.
    """
    if k < 2:
        return histories
    kept, item_count = np.ones(len(histories.items), bool), int(histories.items.max(initial=0)) + 1
    before = -1
    while before != (before := int(np.count_nonzero(kept))):
        items = large_arrays.bincount(histories.items, item_count, kept) >= k
        for _, span, chunk in large_arrays.chunks(histories):
            users = np.bincount(chunk.owners[kept[span]], minlength=len(chunk)) >= k
            kept[span] &= users[chunk.owners] & items[chunk.items]
    return large_arrays.keep(histories, kept)


def limit_to_k_core(events: Events, k: int) -> Events:
    """The log's k-core. It remembers the whole log, so that an evaluation can leave the test events out."""
    histories = k_core_of(events.histories, k)
    dropped = dict(events.dropped)
    if outside := len(events.histories.items) - len(histories.items):
        dropped[f"outside the {k}-core"] = outside
    note = f"Only the training events were limited to their {k}-core. The held-out events are all kept."
    whole = replace(events, training_k_core=k, notes=(*events.notes, note))
    return _with_used_ids(replace(events, histories=histories, dropped=dropped, unfiltered=whole))


def _with_used_ids(events: Events) -> Events:
    """Only the users and items that have events, numbered anew."""
    users = events.histories.lengths > 0
    items = large_arrays.bincount(events.histories.items, len(events.items)) > 0
    numbers: Ints = np.cumsum(items) - 1

    def limit(histories: Histories) -> Histories:
        mask = np.repeat(users, histories.lengths) & items[histories.items]
        kept = histories if mask.all() else large_arrays.keep(histories, mask)
        renumbered = large_arrays.elementwise(numbers.take, kept.items)
        return replace(kept, items=renumbered, offsets=offsets_of(kept.lengths[users]))

    returns = None if events.returns is None else limit(events.returns)
    return replace(
        events,
        histories=limit(events.histories),
        users=events.users.take(np.flatnonzero(users[: len(events.users)])),
        items=events.items.take(np.flatnonzero(items)),
        returns=returns if returns is not None and len(returns.items) else None,
        titles=tuple(title for title, kept in zip(events.titles, items, strict=False) if kept),
    )


def sample_of_users(events: Events, size: int) -> Events:
    """Every so-manyth history, for about `size` events in all; or the whole log if it has no more."""
    step = -(-len(events.histories.items) // size)
    if step <= 1:
        return events
    rows = np.arange(0, len(events.histories), step)
    users = events.users.take(rows[rows < len(events.users)])
    returns = events.returns and events.returns.take(rows)
    return replace(events, histories=events.histories.take(rows), users=users, returns=returns)
