"""Pseudo-prior items: who gets how many, and the reverse network that generates them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field

from asrep.data.histories import Histories, Ints
from asrep.models.sasrec import SASRec
from asrep.nn.network import Network
from asrep.runtime.run import Run
from asrep.scoring.query import Query, Scorer
from asrep.scoring.ranking import top_k
from asrep.training.networks import backward_cases
from asrep.training.settings import NetworkConfig
from asrep.training.task import Task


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


def generate(
    reverse: Scorer, context: Histories, counts: Ints, advance: Callable[[int], None] = lambda _: None
) -> Histories:
    """Greedily and recursively, `counts` items to precede each history (section 3.2).

    `context` is what the reverse network reads, the oldest event last. No item of it is generated again,
    so a history that holds the whole catalogue gets fewer.
    """
    found = np.full((len(context), counts.max(initial=0)), -1)
    rows = np.flatnonzero(counts)
    context = context.take(rows)
    for step in range(found.shape[1]):
        items = top_k(reverse, Query.of(context), 1, repeats=False).items[:, 0]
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

    @classmethod
    def _trained(
        cls, task: Task, config: NetworkConfig, run: Run, epochs: int, start: Network | None
    ) -> Self:
        return super()._trained(backward(task), config, run, epochs, start)
