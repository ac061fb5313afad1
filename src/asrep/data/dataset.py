"""Events and items in a model's own indices."""

from dataclasses import dataclass

import numpy as np

from asrep.data import large_arrays
from asrep.data.events import REJECTED
from asrep.data.histories import NO_TIME, Bools, Histories, ranges
from asrep.data.items import Items
from asrep.runtime.caching import cached_property

# The longest history that `bounded` keeps: this many times the 99th percentile, and at least the second.
_LONG_TIMES, _LONG_LEAST = 4, 200
_RECENT = 5_000_000  # events


def are_targets(histories: Histories, target_types: tuple[int, ...]) -> Bools:
    """[events] whether each is of a type to predict. With no types named, all but the negative ones are."""
    if not target_types:
        returned = histories.optional.get("returned")
        return np.ones(len(histories.items), bool) if returned is None else returned != REJECTED
    wanted = np.isin(np.arange(256), target_types)
    return large_arrays.elementwise(wanted.take, histories.column("types"))


def has_sequences(histories: Histories) -> bool:
    """Whether any history has two baskets."""
    return bool(histories.basket_starts.sum() > np.count_nonzero(histories.lengths))


def newest_events(histories: Histories) -> Histories:
    """For work that holds all its events in memory: of a long log, the newest few million."""
    times = histories.times
    if len(times) <= _RECENT:
        return histories
    if times[0] == NO_TIME:
        return large_arrays.keep(histories, np.repeat([True, False], [_RECENT, len(times) - _RECENT]))
    since = np.quantile(times[:: len(times) // _RECENT + 1], 1 - _RECENT / len(times), method="lower")
    return large_arrays.keep(histories, times >= since)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """What a model is fitted on, or refreshed from."""

    histories: Histories  # one row a user, in the log's order, without returned purchases; a row may be empty
    items: Items  # the catalogue; an item of it may have no events
    repeats: bool = False  # whether an item of a history may be recommended again
    target_types: tuple[int, ...] = ()  # values of the column "types" to predict; none means every event

    @property
    def item_count(self) -> int:
        return len(self.items)

    @cached_property
    def end(self) -> int:
        """The time of the newest event; NO_TIME for a log without times."""
        return int(self.histories.times.max(initial=NO_TIME))

    @cached_property
    def targets(self) -> Histories:
        """The histories with only the events to predict."""
        h = self.histories
        return large_arrays.keep(h, are_targets(h, self.target_types)) if self.target_types else h

    @cached_property
    def recent_targets(self) -> Histories:
        """`targets`, of a long log only the newest few million."""
        return newest_events(self.targets)

    @cached_property
    def longest(self) -> int:
        """The most events of one user to learn from, so that no wholesaler or robot supplies much of them."""
        return max(int(_LONG_TIMES * np.quantile(self.histories.lengths, 0.99, method="lower")), _LONG_LEAST)

    @cached_property
    def bounded(self) -> Histories:
        """The histories, each cut to its `longest` newest events."""
        h = self.histories
        if h.lengths.max(initial=0) <= _LONG_LEAST or h.lengths.max() <= self.longest:
            return h
        long, kept = np.flatnonzero(h.lengths > self.longest), np.ones(len(h.items), bool)
        kept[ranges(h.offsets[long], h.lengths[long] - self.longest)] = False
        return large_arrays.keep(h, kept)
