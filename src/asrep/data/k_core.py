"""Parts of a log: its k-core, and what is left when ids without events are taken out."""

from dataclasses import replace

import numpy as np

from asrep.data import large_arrays
from asrep.data.events import Events
from asrep.data.histories import Bools, Histories, Ints, offsets_of


def limit_to_k_core(events: Events, k: int, training: Bools | None = None) -> Events:
    """The whole log, limited to the users and items in the k-core of its `training` events.

    The k-core is what is left when users and items with fewer than `k` events are removed until there are
    none. An evaluation must not let the test period decide that, so it starts from the log as it was before
    `read_events` applied the k-core to all of it:

        whole = events.unfiltered or events
        limit_to_k_core(whole, events.k_core, whole.histories.times < cutoff)

    Args:
        events: The log.
        k: Below 2, nothing is removed.
        training: [events] those that count; all by default.
    """
    if k < 2:
        return events
    histories = events.histories
    counted = np.ones(len(histories.items), bool) if training is None else training.copy()
    before = -1
    while before != (before := int(np.count_nonzero(counted))):
        items = large_arrays.bincount(histories.items, len(events.items), counted) >= k
        users = np.zeros(len(histories), bool)
        for rows, span, piece in large_arrays.pieces(histories):
            users[rows] = np.bincount(piece.owners[counted[span]], minlength=len(piece)) >= k
            counted[span] &= users[rows][piece.owners] & items[piece.items]
    core = _limited(events, users, items)
    if outside := len(histories.items) - len(core.histories.items):
        return replace(core, dropped={**events.dropped, f"outside the {k}-core": outside})
    return core


def without_unused_ids(events: Events) -> Events:
    """Without the users and items that occur only in returns. An update needs those; a new model does not."""
    if events.returns is None:
        return events
    sold = large_arrays.bincount(events.histories.items, len(events.items)) > 0
    return _limited(events, events.histories.lengths > 0, sold)


def _limited(events: Events, users: Bools, items: Bools) -> Events:
    """Only these [histories] and [items], numbered anew."""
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
