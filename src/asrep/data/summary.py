"""What a log is like, and what follows from that."""

import numpy as np

from asrep.data.events import Events
from asrep.data.histories import Histories
from asrep.errors import InputError

# A repurchase is far easier to predict than a first purchase, so even a small share is worth allowing.
REPEATS_FROM = 0.05


def repeat_rate(histories: Histories) -> float:
    """Of the events after a history's first basket, the share whose item is in one of its earlier baskets."""
    starts = histories.offsets[histories.owners]
    later = histories.baskets > histories.baskets[starts]
    if not later.any():
        return 0.0
    pairs = histories.owners * (histories.items.max() + 1) + histories.items
    _, firsts, pair = np.unique(pairs, return_index=True, return_inverse=True)
    return float(np.sum(histories.baskets > histories.baskets[firsts][pair]) / later.sum())


def repeats_by_default(events: Events) -> bool:
    """Whether to recommend items that a user already has, unless told. A benchmark's protocol never does."""
    return not events.benchmark and repeat_rate(events.histories) >= REPEATS_FROM


def require_learnable(events: Events) -> None:
    """Refuse a log that shows nothing of what comes next. Reading accepts it, since an update may be small."""
    histories = events.histories
    if len(events.items) < 2:
        lack = "it has only one item"
    elif histories.opens.sum() == np.count_nonzero(histories.lengths):
        lack = "no user has events at two different times, so it never shows what comes next"
    else:
        return
    raise InputError(
        f"{events.name} is too small to learn from: {lack} (events: {len(histories.items):,}, "
        f"users: {len(events.users):,}, items: {len(events.items):,}). "
        "Export a longer period, or check with `asrep inspect` that the right columns were read."
    )
