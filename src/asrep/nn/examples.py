"""Histories into what a network reads and what it should predict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from asrep.data import large_arrays
from asrep.data.histories import Bools, Histories, Ints, offsets_of, ranges
from asrep.nn.losses import Targets
from asrep.scoring.packing import MASK, cut_baskets


@dataclass(frozen=True, eq=False)
class Batch:
    inputs: Histories
    wanted: Bools  # [input events] those whose baskets predict
    targets: Targets  # with items of the catalogue
    events: Ints  # [targets] the place of each in the windows


def windows(histories: Histories, max_length: int, salt: int, *, every: bool) -> tuple[Histories, Ints]:
    """Cut histories into windows of about `max_length` inputs, each followed by the basket that comes next.

    Windows are counted from the newest event, and only the newest is kept unless `every` is set. Returns
    them with the history that each came from. A history of one basket has nothing to predict, and no window.
    """
    if len(histories.items) < large_arrays.MAPPED_FROM:
        return _windows(histories, max_length, salt, every)
    sources = []

    def parts() -> Iterator[Histories]:
        for rows, _, chunk in large_arrays.chunks(histories):
            part, owners = _windows(chunk, max_length, salt, every)
            sources.append(owners + rows.start)
            yield part

    # A basket is in two windows at most: as a target, and as an input.
    return large_arrays.stacked(parts(), histories, 2 * len(histories.items)), np.concatenate(sources)


def _windows(histories: Histories, max_length: int, salt: int, every: bool) -> tuple[Histories, Ints]:
    h = cut_baskets(histories, max_length, salt)
    starts = h.basket_offsets
    inputs = np.flatnonzero((h.ages > 0)[starts[:-1]])  # the baskets that have a successor
    owners = h.owners[starts[inputs]]
    last_starts = starts[h.baskets[h.offsets[owners + 1] - 1]]
    numbers = (last_starts - starts[inputs] - 1) // max_length
    if not every:
        inputs, owners, numbers = inputs[numbers == 0], owners[numbers == 0], numbers[numbers == 0]
    first = np.flatnonzero((np.diff(owners, prepend=-1) != 0) | (np.diff(numbers, prepend=-1) != 0))
    last = np.append(first, len(inputs))[1:] - 1
    lengths = starts[inputs[last] + 2] - starts[inputs[first]]
    events = ranges(starts[inputs[first]], lengths)
    return h.select(events, offsets_of(lengths)), owners[first]


def next_baskets(batch: Histories, horizon: int = 1, fade: float = 1.0) -> Batch:
    """Every basket of a window but the last predicts the items of the next one.

    With a `horizon` it predicts that many baskets ahead, each with `fade` times the weight of the one before.
    """
    ages, starts = batch.ages, batch.basket_offsets
    inputs = batch.keep(ages > 0)
    basket_ages = ages[starts[:-1]]
    baskets = np.flatnonzero(basket_ages > 0)
    counts = starts[baskets + 1 + np.minimum(basket_ages[baskets], horizon)] - starts[baskets + 1]
    events, rows = ranges(starts[baskets + 1], counts), np.repeat(np.arange(len(baskets)), counts)
    weights = (fade ** (batch.baskets[events] - baskets[rows] - 1)).astype(np.float32)
    targets = Targets(rows, batch.items[events], weights)
    return Batch(inputs, np.ones(len(inputs.items), bool), targets, events)


def masked_baskets(batch: Histories, rate: float, random: np.random.Generator) -> Batch:
    """BERT4Rec's task: a share of the baskets is hidden, each behind one mask token that predicts it.

    A window in which none was drawn hides its newest basket, as a request does.
    """
    starts = batch.basket_offsets[:-1]
    hidden = random.random(len(starts)) < rate
    untouched = np.bincount(batch.owners[starts], hidden, len(batch)) == 0
    hidden[batch.baskets[batch.offsets[1:][untouched] - 1]] = True
    events = hidden[batch.baskets]
    masked = replace(batch, items=np.where(events, MASK, batch.items))
    inputs = masked.keep(~events | batch.basket_starts)
    rows = np.cumsum(batch.basket_starts[events]) - 1
    targets = Targets(rows, batch.items[events], np.ones(len(rows), np.float32))
    return Batch(inputs, inputs.items == MASK, targets, np.flatnonzero(events))
