"""Pseudo-prior items: who gets how many, and the reverse network that generates them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from asrep.data.histories import Histories, Ints
from asrep.models.base import State
from asrep.models.sasrec import SASRec
from asrep.nn import ops
from asrep.nn.network import Network
from asrep.nn.packing import on
from asrep.nn.predictor import Predictor
from asrep.runtime.run import Run
from asrep.scoring.query import Query
from asrep.scoring.ranking import best, chunks
from asrep.training.networks import backward_cases
from asrep.training.settings import NetworkConfig
from asrep.training.task import Task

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

    def __init__(self, predictor: Predictor, items: Ints) -> None:
        self._predictor, self.items, self.item_count = predictor, items, len(items)
        columns = predictor.columns
        self._columns = (
            columns if len(items) == predictor.item_count else columns[:, on(columns.device, items)]
        )

    def eligible(self, context: Histories, *, repeats: bool) -> Tensor:
        """[histories, shortlist] scores; without `repeats`, -inf for the items of the context."""
        scores = ops.product(self._predictor.states(context), self._columns)
        if not repeats:
            places = np.minimum(np.searchsorted(self.items, context.items), len(self.items) - 1)
            listed = self.items[places] == context.items
            scores[context.owners[listed], places[listed]] = -torch.inf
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


def backward(task: Task) -> Task:
    validation = backward_cases(task.validation, task.item_count)
    return replace(task, histories=task.histories.reversed(), validation=validation)


class Reverse(SASRec):
    """SASRec on reversed histories, which predicts the item before (section 3.1)."""

    stage = "reverse pre-training"
    shortlist: Shortlist

    @classmethod
    def _trained(
        cls, task: Task, config: NetworkConfig, run: Run, epochs: int, start: Network | None
    ) -> Self:
        model = super()._trained(backward(task), config, run, epochs, start)
        model.shortlist = Shortlist(model._predictor, commonest(task.histories, task.item_count))
        return model

    def state(self) -> State:
        state = super().state()
        return replace(state, tensors={**state.tensors, "shortlist": torch.from_numpy(self.shortlist.items)})

    @classmethod
    def restore(cls, state: State, config: NetworkConfig, device: torch.device) -> Self:
        tensors = dict(state.tensors)
        items = tensors.pop("shortlist").numpy()
        model = super().restore(replace(state, tensors=tensors), config, device)
        model.shortlist = Shortlist(model._predictor, items)
        return model
