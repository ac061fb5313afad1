"""How much each user resembles the buyers of an item, by the items that they have in common."""

import numpy as np

from asrep.data.histories import Floats, Histories, Ints, offsets_of, ranges
from asrep.kernels.sparse import ItemMatrix, Pairs

_BATCH = 16  # items at a time


class Lookalikes:
    """A user is a unit vector over their items, in which common items count less."""

    def __init__(self, histories: Histories, weights: Floats, item_count: int) -> None:
        """Build the users' vectors from `histories`, with one of `weights` for each event."""
        order, starts = histories.by_item
        users, items = histories.owners[order[starts]], histories.items[order[starts]]
        buyers = np.bincount(items, minlength=item_count)
        self.rarity = np.log(len(histories) / 100 / (buyers + 1), dtype=np.float32)  # 0 if a hundredth had it
        values = np.sqrt(np.add.reduceat(weights[order], starts)) * buyers[items] ** -0.4
        values = (values / np.sqrt(np.bincount(users, values**2) + 1e-12)[users]).astype(np.float32)
        offsets = offsets_of(np.bincount(users, minlength=len(histories)))
        self._items = ItemMatrix(offsets, items.astype(np.int32), values)
        self._users = self._items.transposed(item_count)

    def lifts(self, users: Ints, items: Ints) -> Floats:
        """[users, items] the log of each user's likeness to the item's buyers, over the mean likeness."""
        lifts, user_count = np.empty((len(users), len(items)), np.float32), len(self._items)
        for start in range(0, len(items), _BATCH):
            part = items[start : start + _BATCH]
            firsts, counts = self._users.offsets[part], np.diff(self._users.offsets)[part]
            entries = ranges(firsts, counts)
            buyers = Pairs(offsets_of(counts), self._users.items[entries].astype(np.int64))
            tastes, strengths = self._items.sum_rows(buyers, self._users.values[entries], len(self._users))
            strengths[tastes.items == part[tastes.rows]] = 0  # having the item itself is another feature
            alike, likeness = self._users.sum_rows(tastes, strengths, user_count)
            table = np.zeros((len(part), user_count), np.float32)
            table[alike.rows, alike.items] = likeness
            means = table.mean(1, keepdims=True) + 1e-12
            lifts[:, start : start + _BATCH] = np.log(0.3 + table[:, users] / means).T
        return lifts
