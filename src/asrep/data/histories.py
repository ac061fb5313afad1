"""Many histories as flat arrays plus offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float32]

SECOND = 1_000_000_000
DAY = 86_400 * SECOND
NO_TIME = np.iinfo(np.int64).min


def offsets_of(lengths: Ints) -> Ints:
    """[2, 3] -> [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start, ..., start + length - 1`, end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


@dataclass(frozen=True, eq=False)
class Histories:
    """History `h` holds events `offsets[h]:offsets[h + 1]`, oldest first. It may be empty.

    A basket is a run of events with no order among them. The arrays are shared, so never write to them.
    """

    items: Ints  # [events] indices into the catalogue
    times: Ints  # [events] nanoseconds since 1970 in UTC, or NO_TIME
    opens: Bools  # [events] true for the first event of each basket
    offsets: Ints  # [histories + 1]

    @classmethod
    def of_items(cls, items: Ints, lengths: Ints) -> Self:
        """Histories without times, in which every event is its own basket."""
        return cls(items, np.full(len(items), NO_TIME), np.ones(len(items), bool), offsets_of(lengths))

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        """As `of_items`, from one list a history."""
        items = np.array([item for history in lists for item in history], np.int64)
        return cls.of_items(items, np.array([len(history) for history in lists], np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def to_lists(self) -> list[list[int]]:
        return [self.items[a:b].tolist() for a, b in zip(self.offsets[:-1], self.offsets[1:], strict=True)]

    @cached_property
    def lengths(self) -> Ints:
        """[histories] events in each."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> Ints:
        """[events] the history that each belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def baskets(self) -> Ints:
        """[events] the basket that each belongs to, numbered through all histories."""
        return np.cumsum(self.opens) - 1

    @cached_property
    def basket_offsets(self) -> Ints:
        """[baskets + 1] the first event of each basket, then the number of events."""
        return np.append(np.flatnonzero(self.opens), len(self.items))

    @cached_property
    def ages(self) -> Ints:
        """[events] the number of later baskets in the same history: 0 in the newest basket."""
        return self.baskets[self.offsets[1:][self.owners] - 1] - self.baskets

    @property
    def last_times(self) -> Ints:
        """[histories] the time of the newest event; NO_TIME for an empty history."""
        times = np.full(len(self), NO_TIME)
        filled = self.lengths > 0
        times[filled] = self.times[self.offsets[1:][filled] - 1]
        return times

    def take(self, rows: Ints) -> Self:
        """The histories at `rows`, in that order."""
        lengths = self.lengths[rows]
        events = ranges(self.offsets[rows], lengths)
        return type(self)(self.items[events], self.times[events], self.opens[events], offsets_of(lengths))

    def keep(self, mask: Bools) -> Self:
        """The same histories with only the events where `mask` is true."""
        baskets = self.baskets[mask]
        opens = np.ones(len(baskets), bool)
        opens[1:] = baskets[1:] != baskets[:-1]
        offsets = np.searchsorted(np.flatnonzero(mask), self.offsets)
        return type(self)(self.items[mask], self.times[mask], opens, offsets)

    def renumbered(self, numbers: Ints) -> Self:
        """Item `i` becomes `numbers[i]`; its events are dropped where that is negative."""
        items = numbers[self.items]
        return replace(self, items=items).keep(items >= 0)

    def distinct(self) -> Self:
        """Each history with only the first event of each of its items."""
        mask = np.zeros(len(self.items), bool)
        pairs = self.owners * (self.items.max(initial=0) + 1) + self.items
        mask[np.unique(pairs, return_index=True)[1]] = True
        return self.keep(mask)

    def reversed(self) -> Self:
        """Each history newest first."""
        events = (self.offsets[:-1] + self.offsets[1:] - 1)[self.owners] - np.arange(len(self.items))
        closes = np.roll(self.opens, -1)
        return type(self)(self.items[events], self.times[events], closes[events], self.offsets)

    def followed_by(self, later: "Histories") -> Self:
        """Each history continued by the history of the same row in `later`."""
        both = self.stacked(later)
        rows = np.arange(2 * len(self)).reshape(2, -1).T.ravel()
        return replace(both.take(rows), offsets=self.offsets + later.offsets)

    def stacked(self, more: "Histories") -> Self:
        """These histories, then those of `more`."""
        return type(self)(
            np.concatenate([self.items, more.items]),
            np.concatenate([self.times, more.times]),
            np.concatenate([self.opens, more.opens]),
            np.concatenate([self.offsets, more.offsets[1:] + len(self.items)]),
        )
