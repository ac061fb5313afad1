"""How often each item occurred before a moment, with older events counting for less."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asrep.data.histories import DAY, NO_TIME, Floats, Histories, Ints

_Precise = NDArray[np.float64]


class Trend:
    """Decayed counts for several half-lives, in days. An infinite one gives the plain count."""

    def __init__(self, times: Ints, items: Ints, item_count: int, half_lives: Sequence[float]) -> None:
        self._times, self._items, self.item_count = times, items, item_count  # oldest first
        self.half_lives = tuple(half_lives)
        self._rates = np.log(2) / (np.array(half_lives)[:, None] * DAY)
        self._stride = max(4 * item_count, 1 << 16)

    @classmethod
    def of(cls, histories: Histories, item_count: int, half_lives: Sequence[float]) -> Self:
        order = np.lexsort((histories.items, histories.times))
        return cls(histories.times[order], histories.items[order], item_count, half_lives)

    def with_half_lives(self, half_lives: Sequence[float]) -> Self:
        return type(self)(self._times, self._items, self.item_count, half_lives)

    @property
    def span_days(self) -> float:
        """Without the oldest hundredth, so that a few placeholder dates cannot stretch it."""
        return (int(self._times[-1]) - int(self._times[len(self._times) // 100])) / DAY

    def is_latest(self, at: Ints) -> bool:
        """Whether all of these times lie past the log, and so have the same counts."""
        return bool((self._moments(at) > self._times[-1]).all())

    def _moments(self, at: Ints) -> Ints:
        """Request times, held to just past the log: counts that no new event feeds must not fade away."""
        end = self._times[-1] + 1
        moments: Ints = np.where(at == NO_TIME, end, np.minimum(at, end))
        return moments

    def counts(self, at: Ints) -> tuple[Floats, Ints]:
        """[distinct moments, half-lives, items] over events strictly before each, and each request's row."""
        moments, rows = np.unique(self._moments(at), return_inverse=True)
        ends = np.searchsorted(self._times, moments)
        counts = np.empty((len(moments), len(self.half_lives), self.item_count), np.float32)
        running, start = None, 0
        for row, (moment, end) in enumerate(zip(moments, ends, strict=True)):
            if running is None or end - start > self._stride:
                index = len(self._snapshots) - 1 if end == len(self._times) else end // self._stride
                running, start = self._snapshots[index], min(index * self._stride, len(self._times))
            running, start = self._advanced(running, start, end), end
            counts[row] = running * self._decay(moment, self._times[end - 1] if end else moment)
        return counts, rows

    def _decay(self, now: np.int64, then: Ints | np.int64) -> _Precise:
        # Halved first, since the difference of two far times can overflow. The floor keeps float32 normal.
        decay: _Precise = np.exp(np.maximum(-2.0 * (now // 2 - then // 2) * self._rates, -60))
        return decay

    def _advanced(self, counts: _Precise, start: int, end: int) -> _Precise:
        """Counts as of event `start - 1`, brought up to event `end - 1`."""
        if start == end:
            return counts
        now = self._times[end - 1]
        counts = counts * self._decay(now, self._times[max(start - 1, 0)])
        for row, weights in zip(counts, self._decay(now, self._times[start:end]), strict=True):
            np.add.at(row, self._items[start:end], weights)
        return counts

    @cached_property
    def _snapshots(self) -> list[_Precise]:
        """The counts after every `_stride` events and the last, so that no request reads the whole log."""
        snapshots = [np.zeros((len(self.half_lives), self.item_count))]
        for start in range(0, len(self._times), self._stride):
            snapshots.append(
                self._advanced(snapshots[-1], start, min(start + self._stride, len(self._times)))
            )
        return snapshots

    def tensors(self) -> dict[str, Tensor]:
        return {"times": torch.from_numpy(self._times), "items": torch.from_numpy(self._items).int()}

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], item_count: int, half_lives: Sequence[float]) -> Self:
        times, items = tensors["times"].cpu().numpy(), tensors["items"].cpu().long().numpy()
        return cls(times, items, item_count, half_lives)
