"""Pseudo-prior items: who gets how many, and the reverse network that generates them."""

from collections.abc import Callable
from typing import Self

import numpy as np
from pydantic import Field

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Floats, Histories, Ints
from asrep.kernels.dense import add_dots
from asrep.models.base import State
from asrep.models.sasrec import SASRec
from asrep.models.settings import NetworkConfig
from asrep.scoring.encoder import Encoder
from asrep.scoring.query import Query
from asrep.scoring.ranking import best, chunks

SHORTLIST = 1 << 14


class PriorsConfig(NetworkConfig):
    prior_count: int = Field(2, ge=0, le=1024, description="k: items generated ahead of a short history.")
    short_length: int = Field(4, ge=0, description="M: the most events that a short history has.")
    tuning_epochs: int = Field(
        0, ge=0, description="As epochs, for the forward stage alone; 0 follows epochs."
    )
    cap_length: bool = Field(False, description="Stop generating at M events, as the authors' code does.")


def prior_counts(lengths: Ints, config: PriorsConfig) -> Ints:
    """How many priors histories of these lengths get (section 3.2)."""
    counts = np.where((lengths > 0) & (lengths <= config.short_length), config.prior_count, 0)
    return np.clip(config.short_length - lengths, 0, counts) if config.cap_length else counts


def oldest_first(found: Ints) -> Histories:
    """[histories, steps] items, nearest to the history first and -1 for none, as histories."""
    found = found[:, ::-1]
    return Histories.of_items(found[found >= 0], (found >= 0).sum(1))


class Shortlist:
    """A reverse network that proposes only `items`, which ascend, so that its cost ignores the catalogue."""

    def __init__(self, encoder: Encoder, items: Ints) -> None:
        self._encoder, self.items, self.item_count = encoder, items, len(items)
        every = encoder.item_embeddings
        self._embeddings = every if len(items) == len(every) else every[items]

    def eligible(self, context: Histories, *, repeats: bool) -> Floats:
        """[histories, shortlist] scores; without `repeats`, -inf for the items of the context."""
        scores = np.zeros((len(context), self.item_count), np.float32)
        add_dots(scores, self._encoder.encode(context), self._embeddings)
        if not repeats:
            places = np.minimum(np.searchsorted(self.items, context.items), len(self.items) - 1)
            listed = self.items[places] == context.items
            scores[context.owners[listed], places[listed]] = -np.inf
        return scores


def commonest(histories: Histories, item_count: int) -> Ints:
    """The items that can be priors, ascending: all of a catalogue up to SHORTLIST items."""
    counts = np.bincount(histories.items, minlength=item_count)
    return np.sort(np.argsort(-counts, kind="stable")[:SHORTLIST])


def generate(
    reverse: Shortlist, context: Histories, counts: Ints, advance: Callable[[int], None] = lambda _: None
) -> Histories:
    """Greedily and recursively, `counts` items to precede each history (section 3.2).

    `context` is what the reverse network reads, the oldest event last. No item of it is generated again,
    so a history that holds the whole catalogue gets fewer.
    """
    found = np.full((len(context), counts.max(initial=0)), -1)
    rows = np.flatnonzero(counts)
    context = context.take(rows)
    for step in range(found.shape[1]):
        items = np.empty(len(context), np.int64)
        for part in chunks(Query.of(context), reverse.item_count):
            places = best(reverse.eligible(context.take(part), repeats=False), 1).items[:, 0]
            items[part] = np.where(places < 0, -1, reverse.items[places])
        found[rows, step] = items
        advance(len(rows))
        going = np.flatnonzero((items >= 0) & (counts[rows] > step + 1))
        rows = rows[going]
        context = context.take(going).followed_by(Histories.of_items(items[going], np.ones_like(going)))
    return oldest_first(found)


class Reverse(SASRec):
    """SASRec on reversed histories, which predicts the item before (section 3.1)."""

    shortlist: Shortlist

    def proposing(self, items: Ints) -> Self:
        """This model, once it has been told which items can be priors."""
        self.shortlist = Shortlist(self.encoder, items)
        return self

    def refreshed(self, data: Dataset, fresh: Bools | None) -> Self:
        return super().refreshed(data, fresh).proposing(self.shortlist.items)

    def state(self) -> State:
        state = super().state()
        return State({**state.arrays, "shortlist": self.shortlist.items}, state.choices)

    @classmethod
    def restore(cls, state: State, config: NetworkConfig, data: Dataset) -> Self:
        arrays = dict(state.arrays)
        items = arrays.pop("shortlist")
        return super().restore(State(arrays, state.choices), config, data).proposing(items)
