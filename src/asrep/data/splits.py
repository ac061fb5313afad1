"""Cutting histories in two, always between baskets."""

from dataclasses import dataclass
from typing import Self

import numpy as np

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


def cut_last(histories: Histories) -> Cut:
    """Hold out the newest basket of each history that has an older one."""
    ages = histories.ages
    has_older = np.bincount(histories.owners[ages > 0], minlength=len(histories)) > 0
    return Cut.ahead_of(histories, (ages == 0) & has_older[histories.owners])


def cut_at(histories: Histories, cutoff: int) -> Cut:
    """Hold out the first basket at or after `cutoff`. Baskets after that one are on neither side."""
    return Cut.ahead_of(histories, histories.times >= cutoff)


def time_at_share(times: Ints, share: float) -> int:
    """The cut-off that leaves `share` of the events before it, or fewer where times are equal."""
    place = min(round(share * len(times)), len(times) - 1)
    return int(np.partition(times, place)[place])
