"""Events and items in a model's own indices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asrep.data import large_arrays
from asrep.data.histories import NO_TIME, Bools, Histories
from asrep.data.items import Items

# The longest history that `bounded` keeps: this many times the 99th percentile, and at least the second.
_LONG_TIMES, _LONG_LEAST = 4, 200
_RECENT = 4_000_000  # events


def are_targets(histories: Histories, target_types: tuple[int, ...]) -> Bools:
    """[events] whether each is of a type to predict. With no types named, all are."""
    if not target_types:
        return np.ones(len(histories.items), bool)
    return np.isin(histories.column("types"), target_types, kind="table")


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
        return h.keep(are_targets(h, self.target_types)) if self.target_types else h

    @cached_property
    def recent_targets(self) -> Histories:
        """`targets`, of a long log only the newest few million."""
        h = self.targets
        if len(h.items) <= _RECENT:
            return h
        if self.end == NO_TIME:
            return large_arrays.keep(h, np.arange(len(h.items)) < _RECENT)
        since = np.quantile(
            h.times[:: len(h.items) // _RECENT + 1], 1 - _RECENT / len(h.items), method="lower"
        )
        return large_arrays.keep(h, h.times >= since)

    @cached_property
    def longest(self) -> int:
        """The most events of one user to learn from, so that no wholesaler or robot supplies much of them."""
        return max(int(_LONG_TIMES * np.quantile(self.histories.lengths, 0.99, method="lower")), _LONG_LEAST)

    @cached_property
    def bounded(self) -> Histories:
        """The histories, each cut to its `longest` newest events."""
        h = self.histories
        if h.lengths.max() <= self.longest:
            return h
        return h.keep(np.arange(len(h.items)) >= (h.offsets[1:] - self.longest).repeat(h.lengths))
