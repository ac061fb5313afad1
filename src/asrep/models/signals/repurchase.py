"""The signal `repurchase`: whether, how often and how lately the user had the item."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from asrep.data.dataset import Dataset, are_targets
from asrep.data.histories import Histories
from asrep.kernels.sparse import Pairs
from asrep.models.base import State
from asrep.models.signals.base import Signal
from asrep.scoring.prediction import SparseFeatures
from asrep.scoring.query import Query

_FADE = 0.7  # a basket


def own_items(histories: Histories) -> Pairs:
    """The distinct items of each history, ascending."""
    order, starts = histories.by_item
    return Pairs(starts.searchsorted(histories.offsets), histories.items[order[starts]])


def sums_by_item(histories: Histories, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """[..., events] values, summed for each of `own_items`."""
    order, starts = histories.by_item
    return np.add.reduceat(values[..., order], starts, -1)


class Repurchase(Signal):
    """For a user's own items: one, the logarithm of how often, and that of how often lately.

    With target types, it counts only events of those.
    """

    name, reason = "repurchase", "bought before"

    def __init__(self, item_count: int, target_types: tuple[int, ...]) -> None:
        self.features = {"had": 2.5, "often": 1.3, "lately": 1.5}
        self._item_count, self._target_types = item_count, target_types

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        return data.repeats

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        return cls(data.item_count, data.target_types)

    def term(self, query: Query) -> SparseFeatures:
        h = query.histories
        if self._target_types:
            h = h.keep(are_targets(h, self._target_types))
        often, lately = sums_by_item(h, np.array([np.ones(len(h.items)), _FADE**h.ages]))
        values = np.array([np.ones(len(often)), np.log(often), np.log1p(lately)], np.float32)
        return SparseFeatures(own_items(h), values.T, self._item_count)

    def state(self) -> State:
        return State()

    @classmethod
    def restore(cls, state: State, data: Dataset) -> Self:
        return cls.fit(data)
