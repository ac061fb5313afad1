"""What a log is like, and what follows from that."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from asrep.data.events import Events
from asrep.data.histories import Histories
from asrep.errors import InputError

# A repurchase is far easier to predict than a first purchase, so even a small share is worth allowing.
REPEATS_FROM = 0.05
# Groups of users, each with its shortest history.
_LENGTHS = {"1": 1, "2": 2, "3-4": 3, "5-9": 5, "10-19": 10, "20-49": 20, "50+": 50}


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
    """Refuse a log that shows nothing of what comes next. Reading accepts it, as an update may be small."""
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


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What `asrep inspect --json` prints."""

    events: int
    users: int
    items: int
    guest_orders: int
    baskets: int
    first: str | None  # ISO, in UTC; None without times
    last: str | None
    lengths: dict[str, int]  # users, by the number of their events
    median_length: float
    longest: int
    repeat_rate: float
    repeats: bool  # the default that follows from it
    equal_times: float  # the share of events that have the time of another of the same user
    dropped: dict[str, int]
    reading: dict[str, object]
    notes: tuple[str, ...]


def summarise(events: Events) -> Summary:
    histories = events.histories
    lengths = histories.lengths[: len(events.users)]
    tied = np.zeros(len(histories.items), bool)
    if events.timed:
        pairs = (np.diff(histories.times) == 0) & (np.diff(histories.owners) == 0)
        tied[1:] = pairs
        tied[:-1] |= pairs
    groups = np.bincount(
        np.searchsorted(list(_LENGTHS.values()), lengths, "right") - 1, minlength=len(_LENGTHS)
    )
    return Summary(
        events=len(histories.items),
        users=len(events.users),
        items=len(events.items),
        guest_orders=len(histories) - len(events.users),
        baskets=int(histories.opens.sum()),
        first=_iso(histories.times.min()) if events.timed else None,
        last=_iso(histories.times.max()) if events.timed else None,
        lengths=dict(zip(_LENGTHS, groups.tolist(), strict=True)),
        median_length=float(np.median(lengths)) if len(lengths) else 0.0,
        longest=int(lengths.max(initial=0)),
        repeat_rate=repeat_rate(histories),
        repeats=repeats_by_default(events),
        equal_times=float(tied.mean()),
        dropped=dict(events.dropped),
        reading=dict(events.reading),
        notes=events.notes,
    )


def _iso(time: np.int64) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(time) // 1000)).isoformat()
