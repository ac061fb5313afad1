"""Histories end to end, as the network reads them.

Shapes throughout `nn`: T tokens (events) in a batch, H histories, R output rows, V items, D width.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from asrep.data.histories import NO_TIME, SECOND, Bools, Histories, Ints, offsets_of
from asrep.scoring.ties import scrambled

MASK = -1  # in place of an item: the token that a bidirectional network fills in
GAP_COUNT = 24


def on(device: torch.device, array: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> Tensor:
    """The array as a tensor, without waiting for the device."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def cut_baskets(histories: Histories, max_length: int, salt: int = 0) -> Histories:
    """Let no basket take more than half of `max_length`. What stays depends on the items, not their order."""
    limit = max(max_length // 2, 1)
    starts = histories.basket_offsets
    if np.diff(starts).max(initial=0) <= limit:
        return histories
    order = np.lexsort((scrambled(histories.items, salt), histories.baskets))
    kept = np.empty(len(order), bool)
    kept[order] = np.arange(len(order)) - starts[histories.baskets] < limit
    return histories.keep(kept)


def newest(histories: Histories, max_length: int) -> Histories:
    """The newest whole baskets that fit into `max_length` events (section 2.2)."""
    histories = cut_baskets(histories, max_length)
    if histories.lengths.max(initial=0) <= max_length:
        return histories
    ends = histories.offsets[1:][histories.owners]
    return histories.keep(ends - histories.basket_offsets[histories.baskets] <= max_length)


@dataclass(frozen=True, eq=False)
class Packed:
    """A batch without padding. A token reads its own history, up to the end of its basket if causal."""

    histories: Histories
    wanted: Bools  # [T] the tokens of the baskets whose states are the R outputs
    causal: bool
    device: torch.device

    def __len__(self) -> int:
        return len(self.histories)

    @cached_property
    def ends(self) -> Ints:
        """[T] one past the last token that each may read."""
        h = self.histories
        return h.basket_offsets[h.baskets + 1] if self.causal else h.offsets[h.owners + 1]

    @cached_property
    def ranges(self) -> tuple[Tensor, Tensor, Tensor]:
        """For the CPU kernel: offsets, ends, and where each token's attention weights start."""
        h = self.histories
        places = offsets_of(self.ends - h.offsets[h.owners])
        return torch.tensor(h.offsets), torch.from_numpy(self.ends), torch.from_numpy(places)

    @cached_property
    def groups(self) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        """For PyTorch's attention: histories of similar length, padded to less than twice their own.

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
            mask = on(self.device, slots)[:, None, :] < on(self.device, self.ends[tokens])[:, :, None]
            groups.append((on(self.device, tokens), mask[:, None]))
        return groups, on(self.device, places)

    def gaps(self) -> Ints:
        """[T] the time since the basket before, on a scale that doubles from a minute; 0 where unknown."""
        h = self.histories
        before = h.basket_offsets[h.baskets] - 1
        known = (before >= h.offsets[h.owners]) & (h.times != NO_TIME) & (h.times[before] != NO_TIME)
        minutes = np.abs(h.times // SECOND - h.times[before] // SECOND) / 60
        return np.where(known, np.minimum(1 + np.log2(1 + minutes).astype(np.int64), GAP_COUNT - 1), 0)

    def pooled(self, states: Tensor) -> Tensor:
        """[wanted tokens, D] -> [R, D]: the mean over each basket."""
        opens = self.histories.opens[self.wanted]
        if opens.all():
            return states
        rows = np.cumsum(opens) - 1
        sizes = on(self.device, np.bincount(rows))
        sums = states.new_zeros(len(sizes), states.shape[1]).index_add(0, on(self.device, rows), states)
        return sums / sizes[:, None]
