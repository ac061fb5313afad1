"""Far-off times in an update. One day's export cannot show them, so it is judged with the stored events."""

from dataclasses import replace

import numpy as np

from asrep.data import large_arrays
from asrep.data.events import Events
from asrep.data.histories import DAY, NEVER, NO_TIME, Histories, iso_time
from asrep.data.odd_rows import usual_period
from asrep.reading.log.rows import FAR_OFF, KEEP_ODD

_REOPENED = 14 * DAY  # past the middle of such an export


def without_odd_times(stored: Events, export: Events) -> tuple[Events, Events, list[str]]:
    """Both logs without the events outside their joint `usual_period`, and notes on those.

    An export that lies past a long silence as a whole is a shop that reopened, and is kept.
    """
    if not stored.timed or stored.benchmark or export.reading.get("keep_odd") or stored.timed != export.timed:
        return stored, export, []
    old, new = (
        Histories(h.items, h.times, h.basket_starts, h.offsets) for h in (stored.histories, export.histories)
    )
    start, end = usual_period(old.stacked(new))
    if len(new.times) and new.times.min() > end:
        end = int(new.times.max(where=new.times <= np.median(new.times) + _REOPENED, initial=end))
    if (start, end) == (NO_TIME, NEVER):
        return stored, export, []
    results, notes = [], []
    for events, whose in (stored, "Stored events"), (export, "Rows"):
        h = events.histories
        odd = (h.times < start) | (h.times > end)
        if count := int(odd.sum()):
            notes.append(
                f"{whose} at times far from the rest were set aside ({FAR_OFF}): {count:,}, such as "
                f"one at {iso_time(h.times[odd][0])}. {KEEP_ODD}"
            )
            events = replace(events, histories=large_arrays.keep(h, ~odd))
        results.append(events)
    return results[0], results[1], notes
