"""Which purchase each return cancels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from asrep.data import large_arrays
from asrep.data.event_types import purchase_type
from asrep.data.histories import NEVER, Bools, Histories, Ints

_PARTS = 1000  # quantities are added up in thousandths, so that 0.1 and 0.2 make exactly 0.3


def with_returns(histories: Histories, returns: Histories | None, types: Sequence[str] = ()) -> Histories:
    """The histories with the column "returned" computed afresh from all their returns, old and new.

    A return takes its quantity from the same user's purchases of the item, up to its own time, the latest
    first. A purchase is cancelled when nothing is left of it. Without times, every purchase counts as
    earlier than every return, and is cancelled from the start.

    Args:
        histories: The events.
        returns: One history for each of `histories`, with items and types numbered alike. A return cancels
            only events of its own type.
        types: The names of the types. With them, a return that has no type cancels only purchases.
    """
    optional = {name: values for name, values in histories.optional.items() if name != "returned"}
    if returns is not None and len(returns.items):
        returned = large_arrays.empty(len(histories.items), np.int64)
        for rows, events, chunk in large_arrays.chunks(histories):
            ledger = _Ledger.of(chunk, returns.take(np.arange(rows.start, rows.stop)), types)
            returned[events] = ledger.cancellations(len(chunk.items))
        if returned.min(initial=NEVER) < NEVER:
            optional["returned"] = returned
    return replace(histories, optional=optional)


def count_unmatched(histories: Histories, returns: Histories, types: Sequence[str] = ()) -> int:
    """How many returns have no purchase before them."""
    return sum(
        _Ledger.of(chunk, returns.take(np.arange(rows.start, rows.stop)), types).unmatched()
        for rows, _, chunk in large_arrays.chunks(histories)
    )


@dataclass(frozen=True)
class _Ledger:
    """The returns and the purchases that they may cancel, by account (a user, item and type), then time."""

    accounts: Ints
    times: Ints
    amounts: Ints  # negative for a return
    events: Ints  # a purchase's place in its histories

    @classmethod
    def of(cls, histories: Histories, returns: Histories, types: Sequence[str]) -> "_Ledger":
        items = 1 + max(histories.items.max(initial=0), returns.items.max(initial=0))
        purchase = purchase_type(types)
        typed = "types" in histories.optional and (purchase > 0 or returns.column("types").all())

        def accounts_of(part: Histories) -> Ints:
            kinds = np.where(part.column("types") > 0, part.column("types"), purchase) if typed else 0
            return np.asarray((part.owners * items + part.items) * 256 + kinds)

        bought, given_back = accounts_of(histories), accounts_of(returns)
        quantities = histories.column("quantities")
        events = np.flatnonzero(np.isin(bought, given_back) & (quantities > 0))
        accounts = np.concatenate([bought[events], given_back])
        times = np.concatenate([histories.times[events], returns.times])
        sizes = np.concatenate([quantities[events], returns.column("quantities")]).astype(np.float64)
        amounts = np.rint(sizes * _PARTS).clip(1, 1e12).astype(np.int64)
        amounts[len(events) :] *= -1
        order = np.lexsort((times, accounts))  # stable, so a purchase stays ahead of a return at its time
        places = np.concatenate([events, np.full(len(given_back), -1)])
        return cls(accounts[order], times[order], amounts[order], places[order])

    def cancellations(self, events: int) -> Ints:
        """[events] when each was cancelled: when its account's balance first fell to what it was before."""
        balances = np.cumsum(self.amounts)
        purchases = np.flatnonzero(self.amounts > 0)
        ends = np.searchsorted(self.accounts, self.accounts[purchases], "right")
        found = _first_at_most(balances, (balances - self.amounts)[purchases], purchases, ends)
        cancelled: Bools = found < ends
        returned = np.full(events, NEVER)
        returned[self.events[purchases[cancelled]]] = self.times[found[cancelled]]
        return returned

    def unmatched(self) -> int:
        purchases = np.append(0, np.cumsum(self.amounts > 0))
        return int(
            np.count_nonzero(purchases[1:] == purchases[np.searchsorted(self.accounts, self.accounts)])
        )


def _first_at_most(values: Ints, limits: Ints, starts: Ints, ends: Ints) -> Ints:
    """For each range, the first place whose value is at most its limit; its end or beyond if there is none.

    All ranges are searched at once, by binary lifting over a sparse table of minima.
    """
    minima = [values]  # at level k, of the 2**k values from each place on
    while (width := 2 ** (len(minima) - 1)) * 2 <= (ends - starts).max(initial=0):
        last = minima[-1]
        minima.append(np.concatenate([np.minimum(last[:-width], last[width:]), last[-width:]]))
    places = starts.copy()
    for level in reversed(range(len(minima))):
        places += 2**level * (minima[level].take(places, mode="clip") > limits)
    return places
