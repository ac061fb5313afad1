"""What the people of one experiment did, before they entered it and up to each day since."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asrep.data.histories import DAY, Bools, Ints
from asrep.live.activity import Activity
from asrep.live.sequential import Values, adjusted, caps

MAX_LOOKS = 120  # a longer experiment is drawn at every second day, or third
_WINDOWS = 28 * DAY, 91 * DAY  # before a person's entry, whose spending is told apart from all the earlier


@dataclass(frozen=True, eq=False)
class Look:
    """Everyone who had entered by the end of a day, with what they had done since."""

    day: int  # since 1970, in UTC
    arms: Ints
    revenue: Values
    conversion: Values  # 1 for whoever has bought
    earlier: Values  # rows of what was known of them when they entered

    @cached_property
    def caps(self) -> tuple[float, float]:
        return caps(self.revenue)

    def compared(self, metric: str) -> Values:
        """Each person's value as arms are compared on it: capped and adjusted, without regard to arms."""
        values = self.revenue.clip(*self.caps) if metric == "revenue" else self.conversion
        return adjusted(values, self.earlier)


class Outcomes:
    """Built from an experiment's entries. Someone who entered under several ids counts as they did first."""

    def __init__(self, activity: Activity, person: Ints, arms: Ints, times: Ints) -> None:
        by_time = np.argsort(times, kind="stable")
        firsts = by_time[np.sort(np.unique(person[by_time], return_index=True)[1])]
        self.arms, self.entered = arms[firsts], times[firsts]
        rows = np.full(len(activity.people) + 1, -1)
        rows[person[firsts]] = np.arange(len(firsts))
        self.crossed = len(np.unique(person[self.arms[rows[person]] != arms]))  # people who met two arms
        own = rows[activity.person]
        self.end = int(max(times.max(initial=0), activity.time[own >= 0].max(initial=0)))
        kept = (own >= 0) & (activity.bought | (activity.money != 0))
        row, time, money, bought = (
            each[kept] for each in (own, activity.time, activity.money, activity.bought)
        )
        since = time - self.entered[row]

        def spent(chosen: Bools) -> Values:
            sums = np.bincount(row[chosen], money[chosen], len(firsts)).astype(float)
            return sums.clip(*caps(sums))

        before, late = since < 0, (self.entered - self.entered[:1]) / DAY
        total, lately = spent(before), [spent(before & (since >= -window)) for window in _WINDOWS]
        self.customers = np.bincount(row[before & bought], minlength=len(firsts)) > 0  # who had bought before
        self._earlier = np.stack([total, np.sqrt(total.clip(0)), *lately, self.customers, late, total * late])
        self._after = [each[since >= 0] for each in (row, time, money, bought)]

    def looks(self) -> Iterator[Look]:
        """One for each day from the first entry to the last event. Without entries, a single empty one."""
        last = self.end // DAY
        first = int(self.entered[0]) // DAY if len(self.entered) else last
        days = range(last, first - 1, -((last - first) // MAX_LOOKS + 1))[::-1]
        row, time, money, bought = self._after
        places = np.searchsorted(days, time // DAY).astype(np.uint8)
        parts = np.split(np.argsort(places, kind="stable"), np.bincount(places, minlength=len(days)).cumsum())
        revenue, conversion = np.zeros((2, len(self.arms)))
        for day, part in zip(days, parts, strict=False):
            np.add.at(revenue, row[part], money[part])
            conversion[row[part][bought[part]]] = 1
            n = int(np.searchsorted(self.entered // DAY, day, "right"))
            # Rounded, so that an order that was returned in full leaves exactly nothing.
            yield Look(day, self.arms[:n], revenue[:n].round(6), conversion[:n].copy(), self._earlier[:, :n])
