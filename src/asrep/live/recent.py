"""A person's history as of this moment: what a snapshot holds, and what the journal has taken since."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from asrep.data.event_types import is_return, type_code, with_negatives
from asrep.data.events import Events
from asrep.data.histories import NO_TIME, Histories
from asrep.data.returns import with_returns
from asrep.data.visitors import regrouped, visitor_key
from asrep.data.vocabulary import Vocabulary
from asrep.live.database import rows_with
from asrep.live.journal import Journal
from asrep.live.people import People, earlier_keys, real_id
from asrep.live.tables import events
from asrep.reading.log.details import MAX_TYPES
from asrep.snapshot import Snapshot

Asker = tuple[str | None, str | None]  # a request's user and visitor

_COLUMNS = tuple(events.c["position", "item", "time", "type", "quantity", "order"])


class Person(NamedTuple):
    """Who is behind a request."""

    # Their own id, then those that they had before logging in. Empty for nobody, and once forgotten.
    keys: Sequence[str]
    recent: Sequence[Any] = ()  # their rows of the table of events


def unjoined(user: str | None, visitor: str | None) -> Person:
    """All that can be said of a request without the journal."""
    return Person([key for key in (real_id(user), visitor and visitor_key(visitor)) if key])


def look_up(journal: Journal, askers: Sequence[Asker], after: int) -> list[Person]:
    """The people behind some requests, each with their events past a position."""
    askers = [(real_id(user), real_id(visitor)) for user, visitor in askers]
    with journal.database.connected() as connection:
        people = People(
            connection, {user for user, _ in askers if user}, {each for _, each in askers if each}
        )
        persons = [people.person(*asker) for asker in askers]
        keys = {person: [person] for person in persons if person}
        for key, user in earlier_keys(connection, keys).items():
            keys[user].append(key)
        found = []
        for person, (user, visitor) in zip(persons, askers, strict=True):
            # A request is no login, but its two ids are one person's.
            own = [visitor_key(visitor)] if user and visitor and people.is_anonymous(visitor) else []
            found.append(keys[person] + own if person else [])
        rows: dict[str, list[Any]] = {key: [] for own in found for key in own}
        for row in rows_with(connection, events.c.person, rows, *_COLUMNS, after=after):
            rows[row[0]].append(row[1:])
    return [Person(own, sorted(row for key in own for row in rows[key])) for own in found]


def events_of(stored: Events, person: Person) -> Events:
    """A log with the person's one history, under their own id. Items that `stored` lacks are left out."""
    rows = stored.users.find(person.keys)
    rows, timed = rows[rows >= 0], stored.timed or not len(stored.histories.items)
    names = dict.fromkeys(row[3] for row in person.recent if row[3] and not type_code(stored.types, row[3]))
    types = (*stored.types, *names)[:MAX_TYPES]
    new, new_returns = _indexed(person.recent, stored.items, types, timed)

    def as_one(old: Histories | None, later: Histories) -> Histories:
        both = old.take(rows).stacked(later) if old else later
        return regrouped(both, np.zeros(len(both), np.int64), timed).take(np.zeros(1, np.int64))

    history, returns = as_one(stored.histories, new), None
    if stored.returns or len(new_returns.items):
        returns = as_one(stored.returns, new_returns)
        history = with_returns(history, returns, types)
    users = Vocabulary(tuple(person.keys[:1]))
    return with_negatives(replace(stored, histories=history, returns=returns, users=users, types=types))


def history_of(snapshot: Snapshot, person: Person) -> Histories | None:
    """The person's history in the items and types that the model knows. None if it is the snapshot's own."""
    if not person.recent and len(person.keys) < 2:
        return None
    h = events_of(snapshot.events, person).histories
    optional, known = (
        {name: h.optional[name] for name in h.optional.keys() - {"types"}},
        snapshot.events.types,
    )
    if known:
        optional["types"] = h.column("types") * (h.column("types") <= len(known))
    return replace(h, optional=optional).keep(h.items < len(snapshot.items))


def _indexed(
    rows: Sequence[Any], ids: Vocabulary, types: Sequence[str], timed: bool
) -> tuple[Histories, Histories]:
    """The rows' events and their returns, each behind an empty history, so that `regrouped` sorts them."""
    items, order_times = ids.find([row[1] for row in rows]), dict[str, int]()
    sizes = np.array([1 if row[4] is None else row[4] for row in rows], np.float32)
    kinds = np.array([type_code(types, row[3] or "") for row in rows], np.uint8)
    refunds = np.array([is_return(row[3] or "", types) for row in rows], bool)
    back = refunds | (sizes < 0)
    times = [
        order_times.setdefault(order, time) if order and not is_back else time
        for (_, _, time, _, _, order), is_back in zip(rows, back.tolist(), strict=True)
    ]
    # A return of a type such as "refund" cancels a purchase, and any other cancels an event of its own type.
    kinds[refunds] = 0
    every = Histories(
        items,
        np.array(times if timed else [NO_TIME] * len(rows), np.int64),
        np.ones(len(rows), bool),
        np.array([0, 0, len(rows)]),
        {"quantities": np.abs(sizes), **({"types": kinds} if types else {})},
    )
    return every.keep((items >= 0) & ~back), every.keep((items >= 0) & back)
