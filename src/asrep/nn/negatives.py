"""Items to rank below the targets."""

import numpy as np

from asrep.data.histories import Floats, Histories, Ints

_REDRAWS = 16


def outside(histories: Histories, owners: Ints, item_count: int, random: np.random.Generator) -> Ints:
    """For each of `owners`, a uniform item that is not in that history.

    The redraws are bounded, so a user who owns nearly the whole catalogue may get one of their own.
    """
    owned = np.sort(histories.owners * item_count + histories.items)
    negatives = np.empty(len(owners), np.int64)
    pending = np.arange(len(owners))
    for _ in range(_REDRAWS):
        negatives[pending] = random.integers(item_count, size=len(pending))
        pairs = owners[pending] * item_count + negatives[pending]
        pending = pending[owned[np.minimum(np.searchsorted(owned, pairs), len(owned) - 1)] == pairs]
        if not len(pending):
            break
    return negatives


class SharedNegatives:
    """Draws a batch's negatives by the square root of popularity."""

    def __init__(self, histories: Histories, item_count: int) -> None:
        # Adding one lets an item without events be drawn, or nothing would hold its score down.
        mass = np.sqrt(np.bincount(histories.items, minlength=item_count) + 1.0)
        self._chances = mass / mass.sum()
        self._cumulative = np.cumsum(self._chances)

    def draw(self, count: int, random: np.random.Generator) -> tuple[Ints, Floats]:
        """Distinct items, ascending, and the log of how many items each stands for."""
        drawn = np.searchsorted(self._cumulative[:-1], np.sort(random.random(count)))
        items, times = np.unique(drawn, return_counts=True)
        return items, np.log(times / (count * self._chances[items])).astype(np.float32)
