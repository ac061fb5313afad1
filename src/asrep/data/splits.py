"""Cutting histories in two, always between baskets."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from asrep.data.dataset import are_targets
from asrep.data.histories import Bools, Histories, Ints


@dataclass(frozen=True, eq=False)
class Cut:
    """Both sides have one row for each history that was cut."""

    before: Histories
    target: Histories  # the one basket that follows; empty where none does

    @classmethod
    def ahead_of(cls, histories: Histories, later: Bools) -> Self:
        """Cut each history ahead of the first basket that has an event marked in `later`."""
        first = np.full(len(histories), len(histories.items))
        np.minimum.at(first, histories.owners[later], histories.baskets[later])
        steps = histories.baskets - first[histories.owners]
        return cls(histories.keep(steps < 0), histories.keep(steps == 0))


def cut_last(histories: Histories, target_types: tuple[int, ...] = ()) -> Cut:
    """Hold out the targets in each history's newest basket that has any, if an older basket precedes it."""
    wanted = are_targets(histories, target_types)
    wanted &= histories.baskets > histories.baskets[histories.offsets[histories.owners]]
    newest = np.full(len(histories), -1)
    np.maximum.at(newest, histories.owners[wanted], histories.baskets[wanted])
    cut = Cut.ahead_of(histories, histories.baskets == newest[histories.owners])
    return Cut(cut.before, cut.target.keep(are_targets(cut.target, target_types)))


def cut_at(histories: Histories, cutoff: int, target_types: tuple[int, ...] = ()) -> Cut:
    """Hold out the targets of the first basket from `cutoff` on that has any. The rest is on neither side."""
    later = histories.times >= cutoff
    if (
        later[1:] & ~later[:-1] & ~histories.basket_starts[1:]
    ).any():  # an order that spans it is held out whole
        later = later[histories.basket_offsets[1:] - 1][histories.baskets]
    targets = histories.keep(later & are_targets(histories, target_types))
    return Cut(histories.keep(~later), Cut.ahead_of(targets, np.ones(len(targets.items), bool)).target)


def time_at_share(times: Ints, share: float) -> int:
    """The cut-off that leaves `share` of the events before it, or fewer where times are equal."""
    place = min(round(share * len(times)), len(times) - 1)
    return int(np.partition(times, place)[place])
