"""A later export joined to the stored events, however much the two overlap."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from asrep.data import large_arrays
from asrep.data.event_types import negative_names, purchase_type, type_code, with_negatives
from asrep.data.events import Events
from asrep.data.histories import DAY, NEVER, NO_TIME, SECOND, Bools, Histories, Ints, offsets_of, ranges
from asrep.data.returns import with_returns_since
from asrep.data.visitors import VISITOR
from asrep.data.vocabulary import Vocabulary
from asrep.errors import InputError

_MOST_TYPES = 255
_NO_HISTORIES = Histories.of_lists([])


def merged(stored: Events, export: Events) -> tuple[Events, Bools]:
    """Both logs as one, and which of its events are new.

    Stored users, items and types keep their indices. New items follow in the order of their first events, so
    the items known at any time are a prefix. Only the histories that gain events are sorted again. An export
    that changes nothing gives `stored` itself.
    """
    if export.negative_types and len(stored.histories.items) and not stored.types:
        h = export.histories  # without types, a dislike would count as any other event
        export = replace(export, histories=h.keep(~np.isin(h.column("types"), export.negative_types)))
    merge = Merge.of(stored, export)
    histories, fresh = merge.joined(stored.histories, merge.translated(export.histories))
    returns = stored.returns
    if export.returns is not None:
        later = merge.translated(export.returns)
        earlier = returns or _padded(_NO_HISTORIES, len(stored.histories))
        joined, _ = merge.joined(earlier, later.keep(merge.rows[later.owners] >= 0))
        returns = returns if joined is earlier else joined
    if histories is stored.histories and returns is stored.returns:
        return stored, fresh
    if returns is not None:
        # Guests' orders stand after the users, so new users move their returns too.
        returns = _padded(
            merge.with_new_users(returns) if returns is stored.returns else returns, len(histories)
        )
        # Only those with a return as late as the export can change, unless a new type is the purchase.
        first = min(
            int(h.times.min(initial=NEVER)) for h in (export.histories, export.returns or _NO_HISTORIES)
        )
        since = max(first - DAY, NO_TIME) if merge.types == stored.types else NO_TIME
        histories = with_returns_since(histories, returns, merge.types, since)
    events = replace(stored, histories=histories, returns=returns, titles=())
    if not len(stored.histories.items):  # the first export shows how the later ones are to be read
        events = replace(events, reading={**export.reading, **stored.reading})
    events = replace(events, users=merge.users, items=merge.items, types=merge.types)
    return with_negatives(events, negative_names(export)), fresh


def as_live(events: Events) -> Events:
    """Marked as a journal's. See `Merge.copies`."""

    def marked(h: Histories) -> Histories:
        return replace(h, optional={**h.optional, "live": np.ones(len(h.items), bool)})

    return replace(
        events, histories=marked(events.histories), returns=events.returns and marked(events.returns)
    )


def _padded(histories: Histories, count: int) -> Histories:
    """With empty histories at the end, to make `count`."""
    return replace(histories, offsets=np.pad(histories.offsets, (0, count - len(histories)), "edge"))


@dataclass(frozen=True, eq=False)
class Merge:
    """Two logs in one numbering. Rows go to stored users, new users, stored guests, and new guests."""

    stored: Events
    export: Events
    users: Vocabulary
    items: Vocabulary
    types: tuple[str, ...]
    rows: Ints  # [the export's histories] the user's place, or -1 for a guest's order

    @classmethod
    def of(cls, stored: Events, export: Events) -> Self:
        new = export.histories
        if len(stored.histories.items) and len(new.items) and stored.timed != export.timed:
            has, lacks = ("model's log", "new log") if stored.timed else ("new log", "model's log")
            raise InputError(
                f"The {has} has times and the {lacks} has none, so their events cannot be put in one order. "
                "Name the column with --time-col (or 'none'), or train afresh."
            )
        users = stored.users.extended(export.users.take(np.flatnonzero(new.lengths[: len(export.users)])).ids)
        by_time = new.items[np.argsort(new.times, kind="stable")]
        items = stored.items.extended(export.items.take(by_time[np.sort(np.unique_all(by_time).indices)]).ids)
        # Where the stored events have no types, those of an export would make them all look new.
        typed = stored.types or not len(stored.histories.items)
        types = (
            *stored.types,
            *(name for name in export.types if typed and not type_code(stored.types, name)),
        )
        rows = np.append(users.find(export.users.ids), np.full(len(new) - len(export.users), -1))
        return cls(stored, export, users, items, types[:_MOST_TYPES], rows)

    def translated(self, part: Histories) -> Histories:
        """The export's events or returns, with the common numbers for items and types."""
        optional = {name: values for name, values in part.optional.items() if name in ("quantities", "live")}
        if self.export.reading.get("quantity_col", "none") != "none":  # an edit may have made them all 1
            optional["quantities"] = part.column("quantities")
        if self.types:
            codes = np.array([0, *(type_code(self.types, name) for name in self.export.types)], np.uint8)
            optional["types"] = codes[part.column("types")]
        return replace(part, optional=optional).renumbered(self.items.find(self.export.items.ids))

    def fields(self, h: Histories, events: Ints, *, stored: bool) -> Ints:
        """[4, events] user, item, type and time. Guests have no ids, so they all count as the user -1."""
        owners = h.offsets.searchsorted(events, "right") - 1
        users = np.where(owners < len(self.stored.users), owners, -1) if stored else self.rows[owners]
        types = h.column("types")[events] * bool(self.export.types)
        return np.stack([users, h.items[events], types, h.times[events]])

    def copies(self, old: Histories, new: Histories) -> Ints:
        """[new events] the stored event that each repeats, or -1. No two repeat the same one.

        Each pass pairs what the stricter ones left. The column "live" marks the events that a journal gave,
        and a journal never repeats itself.
        """
        first, last = int(new.times.min(initial=NEVER)) - DAY, int(new.times.max(initial=NO_TIME)) + DAY
        near = (old.times >= first) & (old.times <= last)
        free = np.flatnonzero(near & ~old.column("live") if "live" in new.optional else near)
        found, left = np.full(len(new.items), -1), np.arange(len(new.items))

        def match(pairs: Ints) -> bool:
            nonlocal free, left
            found[left[pairs >= 0]] = free[pairs[pairs >= 0]]
            free, left = np.delete(free, pairs[pairs >= 0]), left[pairs < 0]
            return bool((pairs >= 0).any())

        def keys() -> tuple[Ints, Ints]:
            return self.fields(old, free, stored=True), self.fields(new, left, stored=False)

        if "quantities" in new.optional:  # so that, of two lines of one item, the edited one is replaced
            (old_keys, new_keys), sizes = keys(), (old.column("quantities"), new.column("quantities"))
            old_sizes, new_sizes = sizes[0][free].view(np.int32), sizes[1][left].view(np.int32)
            match(_paired(np.vstack([old_keys, old_sizes]), np.vstack([new_keys, new_sizes])))
        match(_paired(*keys()))
        if self.export.timed and "live" not in new.optional:
            # A tracker's file gives a visitor's events to the user who logs in later.
            old_keys, new_keys = keys()
            old_keys[0], new_keys[0] = self._are_visitors(old_keys[0]), 1 + self._are_visitors(new_keys[0])
            match(_paired(old_keys, new_keys))
        if self.export.timed and ("live" in old.optional or "live" in new.optional):
            # The tracker's clock is not the shop's, so an order's two times may differ.
            exported = old.times[~old.column("live")] if "live" in new.optional else new.times
            if "live" in new.optional:
                left = left[self._exportable(new, left, exported)]
            else:
                free = free[self._exportable(old, free, exported)]
            while len(free) and match(_paired_nearby(*keys())):
                pass
        return found

    def _are_visitors(self, users: Ints) -> Bools:
        rows, places = np.unique(users, return_inverse=True)
        return np.array([row >= 0 and self.users.ids[row].startswith(VISITOR) for row in rows], bool)[places]

    def _exportable(self, h: Histories, events: Ints, exported: Ints) -> Bools:
        """Which events are live purchases that an export with these times would hold."""
        end = int(exported.max(initial=NO_TIME))
        end += 60 * SECOND if np.any(exported[-1000:] % DAY) else DAY
        bought = np.isin(h.column("types")[events], (0, purchase_type(self.types)))
        return np.asarray(h.column("live")[events] & bought & (h.times[events] < end))

    def with_new_users(self, old: Histories) -> Histories:
        """With an empty history for each new user, ahead of the guests' orders."""
        known = len(self.stored.users)
        gained = np.full(len(self.users) - known, old.offsets[known])
        return replace(old, offsets=np.insert(old.offsets, known, gained))

    def joined(self, old: Histories, new: Histories) -> tuple[Histories, Bools]:
        """`old` with the events of `new` that it lacks, and which those are. `old` itself if none differs."""
        copies = self.copies(old, new)
        # An export's quantity replaces the stored one. A journal's event only marks its copy.
        if (name := "live" if "live" in new.optional else "quantities") in new.optional:
            places, values = copies[copies >= 0], new.optional[name][copies >= 0]
            if (old.column(name)[places] != values).any():
                edited = large_arrays.elementwise(np.copy, old.column(name))
                edited[places] = values
                old = replace(old, optional={**old.optional, name: edited})
        if (copies >= 0).all() and len(self.users) == len(self.stored.users):
            return old, np.zeros(len(old.items), bool)
        old, new = self.with_new_users(old), new.keep(copies < 0)
        rows, orders = self.rows.copy(), np.flatnonzero((self.rows < 0) & (new.lengths > 0))
        rows[orders] = len(old) + np.arange(len(orders))
        old = _padded(old, len(old) + len(orders))
        active = np.flatnonzero(new.lengths)
        active = active[np.argsort(rows[active])]
        changed, before = rows[active], old.take(rows[active])
        both = before.followed_by(new.take(active))
        is_new = np.arange(len(both.items)) - both.offsets[both.owners] >= before.lengths[both.owners]
        keys = [both.baskets * (self.stored.benchmark or not self.export.timed), both.times, both.owners]
        # Only what is no older than a history's first new event can change places.
        firsts, order = both.times[both.offsets[:-1] + before.lengths], np.arange(len(both.items))
        late = np.flatnonzero(both.times >= firsts[both.owners])
        order[late] = late[np.lexsort([key[late] for key in (both.column("types"), both.items, *keys)])]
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


def _paired(old: Ints, new: Ints) -> Ints:
    """For each of the [fields, events] `new`, its equal in `old`, or -1. Each pairs only once."""
    keys, count = np.concatenate([old, new], axis=1), old.shape[1]
    order = np.lexsort(keys)  # stable, so the old copies of each event come first
    starts = _starts(keys[:, order])
    groups = np.cumsum(starts) - 1
    old_copies = np.bincount(groups[order < count], minlength=len(order))[groups]
    places = np.arange(len(order)) - old_copies
    pairs = np.empty(len(order), np.int64)
    pairs[order] = np.where(places - np.flatnonzero(starts)[groups] < old_copies, order[places], -1)
    return pairs[count:]


def _paired_nearby(old: Ints, new: Ints) -> Ints:
    """As `_paired`, where the last field is a time: neighbours in time, under a day apart, nearest first."""
    keys, count = np.concatenate([old, new], axis=1), old.shape[1]
    order = np.lexsort(keys[::-1])
    apart = _starts(keys[:-1, order])[1:] | ((order[1:] < count) == (order[:-1] < count))
    gaps = np.pad(np.where(apart, DAY, np.diff(keys[-1, order])), 1, constant_values=DAY)
    nearest = np.flatnonzero((gaps[1:-1] < np.minimum(gaps[:-2], DAY)) & (gaps[1:-1] <= gaps[2:]))
    ends = np.sort([order[nearest], order[nearest + 1]], axis=0)
    pairs = np.full(new.shape[1], -1)
    pairs[ends[1] - count] = ends[0]
    return pairs
