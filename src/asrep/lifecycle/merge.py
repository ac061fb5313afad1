"""A later export joined to the stored events, however much the two overlap."""

from dataclasses import dataclass, replace

import numpy as np

from asrep.data import large_arrays
from asrep.data.event_types import type_code
from asrep.data.events import Events
from asrep.data.histories import NEVER, Bools, Histories, Ints, offsets_of, ranges
from asrep.data.returns import with_returns
from asrep.errors import InputError

_MOST_TYPES = 255


def merged(stored: Events, export: Events) -> tuple[Events, Bools]:
    """Both logs as one, and which of its events are new.

    Stored users, items and types keep their indices. New items follow in the order of their first events, so
    the items known at any time are a prefix. Only the histories that gain events are sorted again.
    """
    if len(stored.histories.items) and len(export.histories.items) and stored.timed != export.timed:
        has, lacks = ("model's log", "new log") if stored.timed else ("new log", "model's log")
        raise InputError(
            f"The {has} has times and the {lacks} has none, so their events cannot be put in one order. "
            "Name the column with --time-col (or 'none'), or train afresh."
        )
    old, new = stored.histories, export.histories
    users = stored.users.extended(export.users.take(np.flatnonzero(new.lengths[: len(export.users)])).ids)
    by_time = new.items[np.argsort(new.times, kind="stable")]
    items = stored.items.extended(export.items.take(by_time[np.sort(np.unique_all(by_time).indices)]).ids)
    # A model that was trained without types has no use for them, and its events would all look new.
    types = (
        *stored.types,
        *(name for name in export.types if stored.types and not type_code(stored.types, name)),
    )
    types = types[:_MOST_TYPES]
    codes = np.array([0, *(type_code(types, name) for name in export.types)], np.uint8)
    rows = np.append(users.find(export.users.ids), np.full(len(new) - len(export.users), -1))
    joining = _Joining(len(stored.users), len(users), rows, ordered=stored.benchmark or not export.timed)

    def translated(part: Histories) -> Histories:
        optional = {name: values for name, values in part.optional.items() if name == "quantities"}
        optional |= {"types": codes[part.column("types")]} if types else {}
        return replace(part, optional=optional).renumbered(items.find(export.items.ids))

    histories, fresh = joining.joined(old, translated(new))
    returns = stored.returns
    if returns is not None or export.returns is not None:
        later = translated(export.returns or _without_events(len(new)))
        later = later.keep(rows[later.owners] >= 0)
        returns = joining.joined(returns or _without_events(len(old)), later)[0]
        returns = replace(
            returns, offsets=np.pad(returns.offsets, (0, len(histories) - len(returns)), "edge")
        )
        histories = with_returns(histories, returns, types)
    events = replace(
        stored, histories=histories, users=users, items=items, types=types, returns=returns, titles=()
    )
    return events, fresh


def _without_events(count: int) -> Histories:
    return Histories.of_items(np.empty(0, np.int64), np.zeros(count, np.int64))


@dataclass(frozen=True, eq=False)
class _Joining:
    """Where the rows of two logs go: stored users, new users, stored guests' orders, and then new ones."""

    stored_users: int
    users: int
    rows: Ints  # [the export's histories] the user's place, or -1 for a guest's order
    ordered: bool  # whether baskets are told apart by their order, and not by their times alone

    def _fresh(self, old: Histories, new: Histories) -> Bools:
        """Which of the export's events are not stored. Guests have no ids, so theirs count as one user's."""
        overlap = np.flatnonzero(old.times >= new.times.min(initial=NEVER))
        owners = old.offsets.searchsorted(overlap, "right") - 1
        old_keys = [np.where(owners < self.stored_users, owners, -1), old.times[overlap], old.items[overlap]]
        new_keys = [self.rows[new.owners], new.times, new.items]
        if "types" in old.optional and new.column("types").any():
            old_keys.append(old.optional["types"][overlap])
            new_keys.append(new.optional["types"])
        return _surplus(np.stack(old_keys), np.stack(new_keys))

    def joined(self, old: Histories, new: Histories) -> tuple[Histories, Bools]:
        new = new.keep(self._fresh(old, new))
        gained = self.users - self.stored_users
        old = replace(
            old,
            offsets=np.insert(
                old.offsets, self.stored_users, np.full(gained, old.offsets[self.stored_users])
            ),
        )
        rows, orders = self.rows.copy(), np.flatnonzero((self.rows < 0) & (new.lengths > 0))
        rows[orders] = len(old) + np.arange(len(orders))
        old = replace(old, offsets=np.pad(old.offsets, (0, len(orders)), "edge"))
        active = np.flatnonzero(new.lengths)
        active = active[np.argsort(rows[active])]
        changed, before = rows[active], old.take(rows[active])
        both = before.followed_by(new.take(active))
        is_new = np.arange(len(both.items)) - both.offsets[both.owners] >= before.lengths[both.owners]
        keys = [both.baskets * self.ordered, both.times, both.owners]
        order = np.lexsort((both.column("types"), both.items, *keys))
        both = both.select(order, both.offsets, _starts(np.stack(keys)[:, order]))

        lengths = old.lengths.copy()
        lengths[changed] = both.lengths
        offsets = offsets_of(lengths)
        rewritten, stays = np.zeros(offsets[-1], bool), np.ones(len(old.items), bool)
        rewritten[ranges(offsets[changed], both.lengths)] = True
        stays[ranges(old.offsets[changed], before.lengths)] = False

        def column(stored: np.ndarray, values: np.ndarray) -> np.ndarray:
            result = large_arrays.empty(len(rewritten), values.dtype)
            result[rewritten], result[~rewritten] = values, stored[stays]
            return result

        optional = {name: column(old.column(name), values) for name, values in both.optional.items()}
        items, times, basket_starts = (
            column(getattr(old, name), getattr(both, name)) for name in ("items", "times", "basket_starts")
        )
        return Histories(items, times, basket_starts, offsets, optional), column(~stays, is_new[order])


def _starts(keys: Ints) -> Bools:
    """Which of the sorted [fields, events] differ from the one before."""
    starts = np.ones(keys.shape[1], bool)
    starts[1:] = (keys[:, 1:] != keys[:, :-1]).any(0)
    return starts


def _surplus(old: Ints, new: Ints) -> Bools:
    """Which of the [fields, events] `new` are not in `old`, counting copies: of 3 against 1, the last 2."""
    keys = np.concatenate([old, new], axis=1)
    order = np.lexsort(keys)  # stable, so the old copies of each event come first
    starts = _starts(keys[:, order])
    groups = np.cumsum(starts) - 1
    places = np.arange(len(order)) - np.flatnonzero(starts)[groups]
    old_copies = np.bincount(groups[order < old.shape[1]], minlength=len(order))
    surplus = np.empty(len(order), bool)
    surplus[order] = places >= 2 * old_copies[groups]
    return surplus[old.shape[1] :]
