"""How many people had each item before a moment, with older events counting for less."""

import math
from collections.abc import Sequence
from typing import Self, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asrep.data import large_arrays
from asrep.data.histories import DAY, NO_TIME, Floats, Histories, Ints
from asrep.models.base import State
from asrep.runtime.caching import cached_property

_Precise = NDArray[np.float64]
_Timeline = tuple[Ints, Ints, _Precise, Ints, _Precise]
_DAILY_EVENTS = 100  # of one user, past which each further one counts for less


def span_days(histories: Histories) -> float:
    """The length of the log, without its oldest hundredth so that placeholder dates cannot stretch it."""
    if not len(times := histories.times[:: len(histories.times) // 1_000_000 + 1]):
        return 0.0
    return (int(times.max()) - int(np.partition(times, len(times) // 100)[len(times) // 100])) / DAY


def _event_weights(h: Histories) -> _Precise:
    """[events] one, or less once the user has had more events that day than a person usually has."""
    if h.lengths.max(initial=0) <= _DAILY_EVENTS or h.times[0] == NO_TIME:
        return np.ones(len(h.items))
    starts, ends = h.basket_offsets[:-1], h.basket_offsets[1:]
    days, users = h.times[starts] // DAY, h.owners[starts]
    basket_starts = np.flatnonzero((np.diff(days, prepend=0) != 0) | (np.diff(users, prepend=-1) != 0))
    so_far = ends - starts[basket_starts].repeat(np.diff(basket_starts, append=len(days)))
    return np.minimum(_DAILY_EVENTS / so_far, 1.0).repeat(ends - starts)


class FadedCounts:
    """Counts with exponential decay, for several half-lives in days. An infinite one gives the plain count.

    A user counts once for an item, at their latest event of it, so nobody can push an item by repeating it.
    Without `people`, every event counts: that is how models in format 1 were stored.
    """

    def __init__(
        self, histories: Histories, item_count: int, half_lives: Sequence[float], *, people: bool = True
    ) -> None:
        self._histories, self._people = histories, people
        self.item_count, self.half_lives = item_count, tuple(half_lives)
        self._rates = np.log(2) / (np.array(half_lives)[:, None] * DAY)
        self._stride = max(4 * item_count, 1 << 16)

    @cached_property
    def end(self) -> int:
        """The time of the newest event."""
        return int(self._histories.times.max(initial=NO_TIME))

    @cached_property
    def latest(self) -> Floats:
        """[half-lives, items] at the end of the log."""
        counts = np.zeros((len(self.half_lives), self.item_count))
        for _, _, h in large_arrays.chunks(self._histories):
            items, times, weights = h.items, h.times, 1.0
            if self._people and len(items):
                order, starts = h.by_item
                last = order[np.append(starts[1:], len(order)) - 1]
                items, times, weights = items[last], times[last], _event_weights(h)[last]
            for row, decay in zip(counts, self._decay(self.end, times, np.float32), strict=True):
                row += np.bincount(items, weights * decay, self.item_count)
        return counts.astype(np.float32)

    def is_latest(self, at: Ints) -> bool:
        """Whether all of these times lie past the log, and so have the counts `latest`."""
        return bool(((at == NO_TIME) | (at > self.end)).all())

    def before(self, at: Ints) -> tuple[Floats, Ints]:
        """[distinct moments, half-lives, items] over events strictly before each, and each request's moment.

        Moments are held to just past the log: counts that no new event feeds must not fade away.
        """
        times = self._timeline[0]
        moments, rows = np.unique(
            np.where(at == NO_TIME, self.end + 1, np.minimum(at, self.end + 1)), return_inverse=True
        )
        counts = np.empty((len(moments), len(self.half_lives), self.item_count), np.float32)
        running, start = None, 0
        for row, (moment, end) in enumerate(zip(moments, np.searchsorted(times, moments), strict=True)):
            if moment > self.end:
                counts[row] = self.latest
                continue
            if running is None or end - start > self._stride:
                running, start = self._checkpoints[end // self._stride], end // self._stride * self._stride
            running, start = self._advanced(running, start, end), end
            counts[row] = running * self._decay(moment, times[end - 1] if end else moment)
        return np.maximum(counts, 0, out=counts), rows

    def _decay(self, now: int | np.int64, then: Ints | np.int64, dtype: DTypeLike = np.float64) -> _Precise:
        # Halved first, since the difference of two far times can overflow. The floor keeps float32 normal.
        decay: _Precise = np.asarray(now // 2 - then // 2, dtype) * (-2 * self._rates).astype(dtype)
        return np.exp(np.maximum(decay, -60, out=decay), out=decay)

    @cached_property
    def _timeline(self) -> _Timeline:
        """By time: the events' times, items and weights, then the time and weight of those they replace."""
        h = self._histories
        weights = _event_weights(h) if self._people else np.ones(len(h.items))
        previous = np.full(len(h.items), -1)
        if self._people:
            order, starts = h.by_item
            previous[order[1:]] = order[:-1]
            previous[order[starts]] = -1
        order = (np.unique_inverse(h.times).inverse_indices * self.item_count + h.items).argsort()
        previous = previous[order]
        replaced = np.where(previous < 0, order, previous)
        return (
            h.times[order],
            h.items[order],
            weights[order],
            h.times[replaced],
            weights[replaced] * (previous >= 0),
        )

    def _advanced(self, counts: _Precise, start: int, end: int) -> _Precise:
        """Counts as of event `start - 1`, brought up to event `end - 1`."""
        if start == end:
            return counts
        times, items, weights, old_times, old_weights = cast(
            _Timeline, [each[start:end] for each in self._timeline]
        )
        now = times[-1]
        counts = counts * self._decay(now, self._timeline[0][max(start - 1, 0)])
        changes = weights * self._decay(now, times) - old_weights * self._decay(now, old_times)
        for row, change in zip(counts, changes, strict=True):
            np.add.at(row, items, change)
        return counts

    @cached_property
    def _checkpoints(self) -> list[_Precise]:
        """The counts after every `_stride` events, so that no request reads the whole log."""
        checkpoints = [np.zeros((len(self.half_lives), self.item_count))]
        for end in range(self._stride, len(self._histories.items) + 1, self._stride):
            checkpoints.append(self._advanced(checkpoints[-1], end - self._stride, end))
        return checkpoints

    def state(self) -> State:
        """The events are not part of it: a model folder holds them once, for all its models."""
        days = [None if math.isinf(days) else days for days in self.half_lives]
        return State({"latest": self.latest}, {"half_life_days": days, "people": self._people})

    @classmethod
    def restore(cls, state: State, histories: Histories, item_count: int) -> Self:
        days = [math.inf if days is None else days for days in state.choices["half_life_days"]]
        counts = cls(histories, item_count, days, people=state.choices["people"])
        if "latest" in state.arrays:  # which format 1 lacks
            counts.latest = state.arrays["latest"]
        return counts
