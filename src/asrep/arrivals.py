"""When the shop gained each item, and so which items are still new.

An item is new from when the catalogue or an event first names it, until it has had its chance: a few people
have had it, or a month of the log has passed. So stock that nobody wants does not stay new.
"""

import re
from dataclasses import replace

import numpy as np

from asrep.data.attributes import TextAttribute
from asrep.data.histories import DAY, NO_TIME, SECOND, Bools, Ints
from asrep.models.base import State
from asrep.snapshot import Snapshot

ARRIVALS = "arrivals"  # the name of the snapshot's part
NEW_DAYS, NEW_PEOPLE = 30, 5
_LONG_AGO = NO_TIME + 1
_LAUNCH = re.compile("launch|added|created|published|released?[ _-]?date", re.IGNORECASE)


def _arrivals(snapshot: Snapshot) -> Ints:
    """[items] the log's newest time when each was gained; NO_TIME while the log had none."""
    if (stored := snapshot.parts.get(ARRIVALS)) is None:  # at the first training, what has sold is not new
        return np.where(snapshot.item_events > 0, _LONG_AGO, snapshot.end)
    times = np.full(len(snapshot.items), NO_TIME)
    times[: len(stored.arrays["times"])] = stored.arrays["times"]
    return np.where(times == NO_TIME, snapshot.end, times)


def with_arrivals(snapshot: Snapshot) -> Snapshot:
    """With its items' arrivals on record. Any item that an update then adds counts as having just arrived."""
    return replace(snapshot, parts={**snapshot.parts, ARRIVALS: State({"times": _arrivals(snapshot)})})


def new_items(snapshot: Snapshot) -> Bools:
    """[items] which are new. A catalogue's own date of launch, where it has one, counts as the arrival."""
    arrivals, h = _arrivals(snapshot), snapshot.data.histories
    new = arrivals > (_LONG_AGO if snapshot.end == NO_TIME else snapshot.end - NEW_DAYS * DAY)
    new |= arrivals == NO_TIME
    for name, column in snapshot.data.items.attributes.items():
        if (
            snapshot.end != NO_TIME
            and _LAUNCH.search(name)
            and isinstance(column, TextAttribute)
            and column.times
        ):
            days = (snapshot.end / SECOND - column.times.values) / (DAY / SECOND)
            new = np.where(np.isnan(days), new, days < NEW_DAYS)
            break
    events = np.flatnonzero(new[h.items])
    pairs = np.unique(h.offsets.searchsorted(events, "right") * len(new) + h.items[events])
    untried: Bools = np.bincount(pairs % len(new), minlength=len(new)) < NEW_PEOPLE
    return new & untried
