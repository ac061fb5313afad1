"""What a model is asked."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from asrep.data.histories import NEVER, Histories, Ints
from asrep.runtime.caching import cached_property
from asrep.scoring.packing import newest
from asrep.scoring.prediction import Prediction

RECENT_EVENTS = 50  # of a history, for the models that read only its end


@dataclass(frozen=True, eq=False)
class Query:
    """A batch of requests."""

    histories: Histories  # only items of the model's catalogue, and no purchase that was returned
    # [requests] the time of each. NO_TIME asks about some time after the end of the log, as an export does.
    at: Ints
    users: Ints  # [requests] the row of the training histories that each continues, or -1
    priors: Histories | None = None  # generated items that a network reads ahead of each history
    excluded: Histories | None = None  # items that may not be listed, such as those that the user returned
    cart: Histories | None = None  # for `together`: the given items, with which each history then ends

    @classmethod
    def of(cls, histories: Histories) -> Self:
        """Unknown users, each asking at the time of their newest event."""
        return cls(histories, histories.last_times, np.full(len(histories), -1))

    @classmethod
    def after_returns(cls, histories: Histories, at: Ints, users: Ints, until: int | Ints = NEVER) -> Self:
        """Without the purchases returned before `until`. Those are excluded, unless taken up again."""
        kept, returned = histories.without_returns(until), histories.returns(until)
        if returned is None or not len(returned.items):
            return cls(kept, at, users)
        width = int(histories.items.max()) + 1
        keys, places = np.unique(histories.owners * width + histories.items, return_inverse=True)
        newest = np.full(len(keys), np.iinfo(np.int64).min)
        np.maximum.at(newest, places, histories.times)
        last_seen = newest[np.searchsorted(keys, returned.owners * width + returned.items)]
        return cls(kept, at, users, excluded=returned.keep(last_seen <= returned.optional["returned"]))

    def __len__(self) -> int:
        return len(self.histories)

    @cached_property
    def recent(self) -> Histories:
        """The newest whole baskets of each history, up to RECENT_EVENTS events."""
        return newest(self.histories, RECENT_EVENTS)

    def take(self, rows: Ints) -> Self:
        others = (
            None if each is None else each.take(rows) for each in (self.priors, self.excluded, self.cart)
        )
        return type(self)(self.histories.take(rows), self.at[rows], self.users[rows], *others)

    def with_cart(self, cart: Histories) -> Self:
        """With the items of `cart` after each history, and excluded from its list."""
        excluded = cart if self.excluded is None else self.excluded.followed_by(cart)
        return type(self)(self.histories.followed_by(cart), self.at, self.users, excluded=excluded, cart=cart)

    def stacked(self, more: "Query") -> Self:
        """These requests, then those of `more`. Neither has priors or a cart."""
        both = [each.excluded or each.histories.keep(each.histories.items < 0) for each in (self, more)]
        at, users = np.append(self.at, more.at), np.append(self.users, more.users)
        return type(self)(
            self.histories.stacked(more.histories), at, users, excluded=both[0].stacked(both[1])
        )

    def within(self, item_count: int) -> Self:
        """Without the items that a model of this catalogue does not know. A history may become empty."""
        histories = self.histories.keep(self.histories.items < item_count)
        excluded, cart = (each and each.keep(each.items < item_count) for each in (self.excluded, self.cart))
        return type(self)(histories, self.at, self.users, self.priors, excluded, cart)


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

    def stacked(self, more: "Cases") -> Self:
        """These cases, then those of `more`."""
        return type(self)(self.query.stacked(more.query), self.targets.stacked(more.targets))

    def answerable(self, item_count: int) -> tuple[Self, Ints]:
        """Without the items past this catalogue, and then the cases that have a history, with their rows."""
        query = self.query.within(item_count)
        rows = np.flatnonzero(query.histories.lengths)
        return type(self)(query, self.targets).take(rows), rows

    def sample(self, count: int, random: np.random.Generator) -> Self:
        """At most `count` of the cases."""
        return self.take(np.sort(random.permutation(len(self))[:count]))


class Scorer(Protocol):
    """Anything that scores items: a fitted model, or a network while it is trained."""

    @property
    def item_count(self) -> int: ...

    def predict(self, query: Query) -> Prediction:
        """Scores, of which higher is better. Each depends on nothing but its own request and item.

        Only `popular` and `trending` are asked about empty histories.
        """
