"""A model with all that it needs to answer requests and to be updated."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

import numpy as np
import torch

from asrep.data.events import Events
from asrep.data.histories import NO_TIME, Floats, Histories, Ints
from asrep.data.vocabulary import Vocabulary
from asrep.errors import InputError
from asrep.models.base import Model
from asrep.runtime.run import Epoch, Run
from asrep.training.task import Task


def user_digest(user: str) -> str:
    """What is kept of a removed user: enough to know the id again, but not the id."""
    return hashlib.sha256(user.encode(errors="surrogatepass")).hexdigest()


def without_users(events: Events, digests: Collection[str]) -> Events:
    """With those users' histories empty and their ids gone. Rows stay, since models know users by row."""
    if not digests:
        return events
    rows = [row for row, user in enumerate(events.users.ids) if user_digest(user) in digests]
    if not rows:
        return events
    ids = list(events.users.ids)
    for row in rows:
        ids[row] = f" {row}"  # real ids are trimmed, so none can equal this
    histories = events.histories.keep(~np.isin(events.histories.owners, rows))
    return replace(events, histories=histories, users=Vocabulary(tuple(ids)))


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a model came about. It has no bearing on the answers, and so none on the model's id."""

    epochs: tuple[Epoch, ...] = ()
    notes: tuple[str, ...] = ()
    finished: str = field(default_factory=lambda: datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot:
    """One version of a model folder, in memory."""

    name: str  # in the table of models
    model: Model
    fallback: Model
    repeats: bool
    # Every event so far. After a trend refresh it may have users and items past those that the model knows.
    events: Events
    learned_users: int  # the model knows this many of `events.users`
    learned_until: int  # the time of the newest event trained on; NO_TIME for a log without times
    unlearned_events: int = 0  # those that only a trend refresh has seen
    titles: tuple[str, ...]  # for each of `events.items`; "" where there is none
    content: Floats | None = None  # [events.items, features]
    text_model: str | None = None  # what embedded the content, and so must embed any more
    forgotten: frozenset[str] = frozenset()  # see `user_digest`
    training: Training = field(default_factory=Training)

    @cached_property
    def items(self) -> Vocabulary:
        """The items that the model knows."""
        return Vocabulary(self.events.items.ids[: self.model.item_count])

    @property
    def users(self) -> Vocabulary:
        return self.events.users

    @cached_property
    def histories(self) -> Histories:
        """The stored histories, with only the items that the model knows."""
        known = self.events.histories.items < self.model.item_count
        return self.events.histories if known.all() else self.events.histories.keep(known)

    @cached_property
    def item_events(self) -> Ints:
        """[items] the number of events of each."""
        return np.bincount(self.histories.items, minlength=self.model.item_count)

    @cached_property
    def end(self) -> int:
        """The time of the newest event; NO_TIME for a log without times."""
        return int(self.events.histories.times.max(initial=NO_TIME))

    def task(self, histories: Histories, item_count: int) -> Task:
        """These histories to learn from, as far as they stay within the first `item_count` items."""
        return Task(
            histories=histories.keep(histories.items < item_count),
            item_count=item_count,
            repeats=self.repeats,
            content=None if self.content is None else self.content[:item_count],
        )

    def refreshed(self, histories: Histories, run: Run) -> Self:
        """With counts and trend taken from `histories`, and nothing trained."""
        task = self.task(histories, self.model.item_count)
        return replace(
            self, model=self.model.refreshed(task, run), fallback=self.fallback.refreshed(task, run)
        )

    def forgetting(self, digests: Collection[str]) -> Self:
        """Without the histories of these users, now or after any update. To be saved, not scored."""
        new = set(digests) - self.forgotten
        if not new:
            return self
        rest = replace(self, events=without_users(self.events, new), forgotten=self.forgotten | new)
        if not len(rest.histories.items):
            raise InputError("Without the forgotten users the model has no events left. Delete its folder.")
        if len(rest.events.histories.items) == len(self.events.histories.items):
            return rest
        # The trend keeps every event's item and time, which would give the removed histories away.
        return rest.refreshed(rest.histories, Run(device=torch.device("cpu")))
