"""How many people had each item before a moment, with older events counting for less."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asrep.data import large_arrays
from asrep.data.histories import DAY, NO_TIME, Floats, Histories, Ints, days_between, stable_order, sums_by
from asrep.models.base import State
from asrep.runtime.caching import cached_property

_Precise = NDArray[np.float64]
_DAILY_EVENTS = 100  # of one user, past which each further one counts for less


def span_days(histories: Histories) -> float:
    """The length of the log, without its oldest hundredth so that placeholder dates cannot stretch it."""
    if not len(times := histories.times[:: len(histories.times) // 1_000_000 + 1]):
        return 0.0
    return (int(times.max()) - int(np.partition(times, len(times) // 100)[len(times) // 100])) / DAY


def faded(days: _Precise, half_lives: _Precise, dtype: DTypeLike = np.float64) -> _Precise:
    """[half-lives, events] what events of these ages count for, given [half-lives, 1] days.

    It stops at 2 ** -86, which keeps float32 normal.
    """
    powers: _Precise = np.multiply(days, -1 / half_lives, dtype=dtype)
    np.exp2(np.maximum(powers, -86, out=powers), out=powers)
    return powers


def half_lives_for(histories: Histories, *shares: float) -> _Precise:
    """[half-lives, 1] these shares of the log's length, in days."""
    span = span_days(histories) or 1.0
    return np.array([[span * share] for share in shares])


def _event_weights(h: Histories) -> _Precise:
    """[events] one, or less once the user has had more events that day than a person usually has."""
    if h.longest <= _DAILY_EVENTS or h.times[0] == NO_TIME:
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
        self._days = np.array(half_lives, float)[:, None]
        self._stride = max(4 * item_count, 1 << 16)

    @cached_property
    def end(self) -> int:
        """The time of the newest event."""
        return int(self._histories.times.max(initial=NO_TIME))

    @cached_property
    def latest(self) -> Floats:
        """[half-lives, items] at the end of the log."""
        return self._counted(self.end)

    @cached_property
    def before_end(self) -> Floats:
        """`before(end)`, which every cart without a time asks for. It is counted without sorting by time."""
        return self._counted(self.end - 1)

    def _counted(self, until: int) -> Floats:
        counts = np.zeros((len(self.half_lives), self.item_count))
        for _, _, h in large_arrays.chunks(self._histories):
            h = h.keep(h.times <= until)
            events = h.last_by_item if self._people else slice(None)
            weights = _event_weights(h)[events] if self._people else 1
            decay = self._decay(self.end, h.times[events], np.float32)
            counts += sums_by(h.items[events], (weights * row for row in decay), self.item_count)
        return counts.astype(np.float32)

    def is_latest(self, at: Ints) -> bool:
        """Whether all of these times lie past the log, and so have the counts `latest`."""
        return all(time == NO_TIME or time > self.end for time in at.tolist())

    def before(self, at: Ints) -> tuple[Floats, Ints]:
        """[distinct moments, half-lives, items] over events strictly before each, and each request's moment.

        Moments are held to just past the log: counts that no new event feeds must not fade away.
        """
        past = self.end + 1
        moments, rows = np.unique_inverse(np.where(at == NO_TIME, past, np.minimum(at, past)))
        counts = np.empty((len(moments), len(self.half_lives), self.item_count), np.float32)
        running, start = None, 0
        for row, moment in enumerate(moments):
            if moment >= self.end:
                counts[row] = self.latest if moment == past else self.before_end
                continue
            times = self._timeline[0]
            end = int(times.searchsorted(moment))
            if running is None or end - start > self._stride:
                running, start = self._checkpoints[end // self._stride], end // self._stride * self._stride
            running, start = self._advanced(running, start, end), end
            counts[row] = running * self._decay(moment, times[end - 1] if end else moment)
        return np.maximum(counts, 0, out=counts), rows

    def _decay(self, now: int, then: Ints | int, dtype: DTypeLike = np.float64) -> _Precise:
        return faded(days_between(then, now), self._days, dtype)

    @cached_property
    def _timeline(self) -> tuple[NDArray[Any], ...]:
        """By time: the events' times, items and weights, then the time and weight of those they replace."""
        h = self._histories
        weights = _event_weights(h) if self._people else np.ones(len(h.items))
        previous = np.full(len(h.items), -1)
        if self._people:
            order, starts = h.by_item
            previous[order[1:]] = order[:-1]
            previous[order[starts]] = -1
        order = stable_order(np.unique_inverse(h.times).inverse_indices * self.item_count + h.items)
        previous = previous[order]
        replaced = np.where(previous < 0, order, previous)
        old_weights = weights[replaced] * (previous >= 0)
        return h.times[order], h.items[order], weights[order], h.times[replaced], old_weights

    def _advanced(self, counts: _Precise, start: int, end: int) -> _Precise:
        """Counts as of event `start - 1`, brought up to event `end - 1`."""
        if start == end:
            return counts
        times, items, weights, old_times, old_weights = (each[start:end] for each in self._timeline)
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
        """The counts to store, without the events: a model folder holds those once, for all its models."""
        days = [None if math.isinf(days) else days for days in self.half_lives]
        return State({"latest": self.latest}, {"half_life_days": days, "people": self._people})

    @classmethod
    def restore(cls, state: State, histories: Histories, item_count: int) -> Self:
        days = [math.inf if days is None else days for days in state.choices["half_life_days"]]
        counts = cls(histories, item_count, days, people=state.choices["people"])
        if "latest" in state.arrays:  # which format 1 lacks
            counts.latest = state.arrays["latest"]
        return counts
