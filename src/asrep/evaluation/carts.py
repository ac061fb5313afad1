"""The cases of `together`: one to three items of each later order are shown, and the rest are predicted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import Histories, Ints
from asrep.data.orders import as_orders, has_baskets
from asrep.evaluation.replay import CASES_A_USER, Replay
from asrep.models.base import Model
from asrep.models.together import Together
from asrep.scoring.query import Cases, Query

_MOST_SHOWN = 3


@dataclass(frozen=True, eq=False)
class Carts:
    """Orders after a cut-off that have at least two items. Every field has an entry for each."""

    query: Query  # all that the buyer did before the order, which may be nothing
    shown: Histories
    hidden: Histories
    users: Ints

    @classmethod
    def of(cls, replay: Replay, fitted_on: Dataset, count: int, random: np.random.Generator) -> Self:
        """At most `count` orders. Of a basket, random items are shown; of a visit, the first."""
        h, baskets = replay.histories, has_baskets(fitted_on.histories)
        bounds = as_orders(h, baskets=baskets).basket_offsets
        later = np.flatnonzero(h.times[bounds[:-1]] >= replay.cutoff)
        starts, orders = bounds[later], replay.targets_between(bounds[later], bounds[later + 1])
        rows = np.flatnonzero(orders.lengths > 1)
        users = h.owners[starts[rows]]
        rows = rows[np.arange(len(rows)) - np.searchsorted(users, users) < CASES_A_USER]
        rows = np.sort(random.permutation(rows)[:count])
        orders, starts, users = orders.take(rows), starts[rows], h.owners[starts[rows]]
        if baskets:
            shuffled = np.lexsort((random.random(len(orders.items)), orders.owners))
            orders = replace(orders, items=orders.items[shuffled])
        sizes = 1 + random.integers(np.minimum(orders.lengths - 1, _MOST_SHOWN))
        shown = np.arange(len(orders.items)) < (orders.offsets[:-1] + sizes)[orders.owners]
        query = replay.query_before(starts, h.times[starts])
        return cls(query, orders.keep(shown), orders.keep(~shown), users)

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Ints) -> Self:
        return type(self)(
            self.query.take(rows), self.shown.take(rows), self.hidden.take(rows), self.users[rows]
        )

    def customers(self) -> Self:
        """Those whose buyer has a history."""
        return self.take(np.flatnonzero(self.query.histories.lengths))

    def as_guests(self) -> Self:
        """The same orders, of buyers who are not known."""
        nothing = self.shown.keep(self.shown.items < 0)
        return replace(self, query=Query(nothing, self.query.at, np.full(len(self), -1)))

    def cases(self, together: Together) -> Cases:
        return Cases(together.asking(self.query, self.shown), self.hidden)

    def refreshes(
        self, replay: Replay, model: Model, fitted_on: Dataset, days: float | None
    ) -> Iterator[tuple[Model, Dataset, Self]]:
        """The model and its data after each refresh, with the orders of which it then knows a shown item."""
        times = replay.refresh_times(days, self.query.at)
        for data, (current,), rows in replay.refreshes(fitted_on, [model], times):
            carts, count = self.take(rows), current.item_count
            shown = carts.shown.keep(carts.shown.items < count)
            if len(known := np.flatnonzero(shown.lengths)):
                yield current, data, replace(carts, query=carts.query.within(count), shown=shown).take(known)
