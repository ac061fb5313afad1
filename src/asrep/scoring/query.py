"""What a model is asked, and what it answers."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from torch import Tensor

from asrep.data.histories import Histories, Ints


@dataclass(frozen=True, eq=False)
class Query:
    """A batch of requests."""

    histories: Histories  # only items of the model's catalogue
    at: Ints  # [requests] the time of each; NO_TIME stands for the end of the training log
    users: Ints  # [requests] the row of the training histories that each continues, or -1
    priors: Histories | None = None  # generated items that a network reads ahead of each history

    @classmethod
    def of(cls, histories: Histories) -> Self:
        """Unknown users, each asking at the time of their newest event."""
        return cls(histories, histories.last_times, np.full(len(histories), -1))

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, rows: Ints) -> Self:
        priors = None if self.priors is None else self.priors.take(rows)
        return type(self)(self.histories.take(rows), self.at[rows], self.users[rows], priors)


@dataclass(frozen=True, eq=False)
class Cases:
    """Requests, each with the held-out basket that followed."""

    query: Query
    # At least one item a request, all distinct. An index past the catalogue is a certain miss.
    targets: Histories

    def __len__(self) -> int:
        return len(self.query)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.query.take(rows), self.targets.take(rows))

    def sample(self, count: int, random: np.random.Generator) -> Self:
        """At most `count` of the cases."""
        return self.take(np.sort(random.permutation(len(self))[:count]))


class Scorer(Protocol):
    @property
    def item_count(self) -> int: ...

    def score(self, query: Query) -> Tensor:
        """[requests, items] float32, higher is better. The caller owns the result and may write to it.

        A score depends on nothing but its own request and item. Only `popular` and `trending` are asked
        about empty histories.
        """
