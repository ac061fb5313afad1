"""Histories end to end, as the network reads them.

Shapes here and throughout `nn`: T tokens (events) in a batch, H histories, R output rows, V items, D width.
"""

from dataclasses import dataclass

import numpy as np

from asrep.data.histories import NO_TIME, SECOND, VISIT, Bools, Histories, Ints, offsets_of
from asrep.runtime.caching import cached_property
from asrep.scoring.ties import scrambled

MASK = -1  # in place of an item: the token that a bidirectional network fills in
GAP_COUNT = 24
_DOUBLINGS = 60 * (2 ** np.arange(GAP_COUNT - 1) - 1)  # seconds


def cut_baskets(histories: Histories, max_length: int, salt: int = 0, kept: Bools | None = None) -> Histories:
    """Let no basket take more than half of `max_length`. What stays depends on the items, not their order.

    `kept` marks the events of the only baskets to keep.
    """
    h, limit = histories, max(max_length // 2, 1)
    if kept is None:
        if h.longest <= limit or np.diff(h.basket_offsets).max() <= limit:
            return h
        kept = np.ones(len(h.items), bool)
    if len(large := (kept & (h.basket_sizes > limit)).nonzero()[0]):
        baskets = h.baskets[large]
        order = np.lexsort((scrambled(h.items[large], salt), baskets))
        kept[large[order]] = large - h.basket_offsets[baskets] < limit
    return h.keep(kept)


def newest(histories: Histories, max_length: int) -> Histories:
    """The newest whole baskets that fit into `max_length` events once they are cut (section 2.2)."""
    h, limit = histories, max(max_length // 2, 1)
    if h.longest <= limit:
        return h
    totals = offsets_of(np.minimum(h.basket_offsets[1:] - h.basket_offsets[:-1], limit))
    return cut_baskets(h, max_length, kept=totals[1:][h.baskets + h.ages] - totals[h.baskets] <= max_length)


def _doublings(earlier: Ints, later: Ints) -> Ints:
    """The time between, from 1 on a scale that doubles from a minute; 0 where either is unknown."""
    codes: Ints = _DOUBLINGS.searchsorted(np.abs(later // SECOND - earlier // SECOND), "right")
    codes *= np.minimum(earlier, later) != NO_TIME
    return codes


@dataclass(eq=False)
class Packed:
    """A batch without padding. A token reads its own history, up to the end of its basket if causal."""

    histories: Histories
    wanted: Bools  # [T] the tokens of the baskets whose states are the R outputs
    causal: bool
    at: Ints | None = None  # [H] when the basket after each history is asked for; NO_TIME where unknown

    def __len__(self) -> int:
        return len(self.histories)

    @cached_property
    def ends(self) -> Ints:
        """[T] one past the last token that each may read."""
        return self._basket_ends if self.causal else self.histories.offsets[1:].repeat(self.histories.lengths)

    @cached_property
    def _basket_ends(self) -> Ints:
        return self.histories.basket_offsets[1:][self.histories.baskets]

    @cached_property
    def _firsts(self) -> Ints:
        """[T] the first token of each one's history."""
        return self.histories.offsets[:-1].repeat(self.histories.lengths)

    @cached_property
    def ranges(self) -> tuple[Ints, Ints, Ints]:
        """For the attention kernel: offsets, ends, and where each token's attention weights start."""
        return np.ascontiguousarray(self.histories.offsets), self.ends, offsets_of(self.ends - self._firsts)

    @cached_property
    def groups(self) -> tuple[list[tuple[Ints, Bools]], Ints]:
        """For attention without the kernel: histories of similar length, padded to less than twice their own.

        Each group is tokens [histories, length] and a mask [histories, 1, length, length]. The last value
        finds each token among the groups' flattened outputs.
        """
        h = self.histories
        classes = np.ceil(np.log2(np.maximum(h.lengths, 4)))
        groups, places, total = [], np.empty(len(h.items), np.int64), 0
        for length_class in np.unique(classes[h.lengths > 0]):
            rows = np.flatnonzero((classes == length_class) & (h.lengths > 0))
            slots = h.offsets[rows, None] + np.arange(h.lengths[rows].max())
            tokens = np.minimum(slots, h.offsets[rows + 1, None] - 1)
            places[tokens[slots == tokens]] = total + np.flatnonzero(slots == tokens)
            total += tokens.size
            groups.append((tokens, slots[:, None, None, :] < self.ends[tokens][:, None, :, None]))
        return groups, places

    def gaps(self) -> Ints:
        """[T] the time since the basket before, as a row of an embedding table; 0 where unknown."""
        h = self.histories
        before = h.basket_offsets[h.baskets] - 1
        return _doublings(h.times[before], h.times) * (before >= self._firsts)

    def waits(self) -> Ints:
        """[T] the time until the next basket, or the request, as an embedding's row; 0 where unknown.

        All waits within a visit are one value, since a request cannot know how soon the next click will come.
        """
        h = self.histories
        asked = NO_TIME if self.at is None else self.at.repeat(h.lengths)
        later = np.where(h.ages == 0, asked, h.times.take(self._basket_ends, mode="clip"))
        codes = _doublings(h.times, later)
        return np.minimum(codes, 1, out=codes, where=later - VISIT <= h.times)
