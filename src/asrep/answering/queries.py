"""Requests into a model's query: the stored history and the given events as one history, in indices."""

from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from asrep.answering.requests import Request
from asrep.data.event_types import type_code
from asrep.data.histories import NEVER, NO_TIME, Histories, Ints, offsets_of
from asrep.scoring.query import Query
from asrep.snapshot import Snapshot

# Time, basket among those of that time, item, type, and when it was returned. Sorted, these are a history
# with each basket in index order.
_Event = tuple[int, int, int, int, int]
# The items, times, basket openings and types of one history, and the items that may not be offered back.
_Columns = tuple[list[int], list[int], list[bool], list[int], list[int]]


def stored_query(snapshot: Snapshot, users: Ints) -> Query:
    """These users' stored histories, at the end of the log. The user -1 has none."""
    h = snapshot.histories.take(np.maximum(users, 0))
    return Query.after_returns(
        h.keep(users[h.owners] >= 0), np.full(len(users), NO_TIME), _learned(snapshot, users)
    )


def query_of(snapshot: Snapshot, requests: Sequence[Request]) -> tuple[Query, list[tuple[str, ...]]]:
    """The query, and the unknown items of each request's history."""
    found = snapshot.items.find(chain.from_iterable(request.items for request in requests)).tolist()
    users = snapshot.users.find(request.user or "" for request in requests)
    histories, ats, unknown, start = [], [], [], 0
    for request, user in zip(requests, users.tolist(), strict=True):
        given = found[start : start + len(request.items)]
        start += len(given)
        missed = (name for name, item in zip(request.items, given, strict=True) if item < 0)
        unknown.append(tuple(dict.fromkeys(missed)) if -1 in given else ())
        histories.append(_history(snapshot, request, given, user))
        # A request is never older than its own events.
        newest = max(histories[-1][1], default=NO_TIME)
        ats.append(newest if request.at == NO_TIME and newest > snapshot.end else request.at)
    items, times, basket_starts, types, returned = (
        [*chain.from_iterable(each)] for each in zip(*histories, strict=True)
    )
    timed = snapshot.end != NO_TIME
    joined = Histories(
        np.array(items, np.int64),
        np.array(times if timed else [NO_TIME] * len(times), np.int64),
        np.array(basket_starts, bool),
        offsets_of(np.array([len(each[0]) for each in histories], np.int64)),
        {"types": np.array(types, np.uint8)} if snapshot.events.types else {},
    )
    at = np.array(ats if timed else [NO_TIME] * len(ats), np.int64)
    excluded = Histories.of_lists([each[4] for each in histories]) if returned else None
    return Query(joined, at, _learned(snapshot, users), excluded=excluded), unknown


def unknown_types(snapshot: Snapshot, request: Request) -> tuple[str, ...]:
    """The types in a request's history that the log does not have."""
    if not any(request.types):
        return ()
    return tuple(
        name for name in dict.fromkeys(request.types) if name and not type_code(snapshot.events.types, name)
    )


def _learned(snapshot: Snapshot, users: Ints) -> Ints:
    return np.where(users < snapshot.learned_users, users, -1)


def _history(snapshot: Snapshot, request: Request, given: list[int], user: int) -> _Columns:
    typed = any(request.types)
    if user < 0 and request.times.count(NO_TIME) == len(given) and not typed:
        known = [item for item in given if item >= 0]
        return known, [NO_TIME] * len(known), [True] * len(known), [0] * len(known), []
    h = snapshot.histories
    span = slice(*h.offsets[user : user + 2]) if user >= 0 else slice(0)
    items, times, basket_starts = (
        h.items[span].tolist(),
        h.times[span].tolist(),
        h.basket_starts[span].tolist(),
    )
    types, returned = (
        h.optional[name][span].tolist() if name in h.optional else [absent] * len(items)
        for name, absent in (("types", 0), ("returned", NEVER))
    )
    if not given and request.at == NO_TIME and min(returned, default=NEVER) == NEVER:
        return items, times, basket_starts, types, []
    codes = {name: type_code(snapshot.events.types, name) for name in set(request.types)}
    stored = list(zip(times, accumulate(basket_starts), items, types, returned, strict=True))
    return _merged(stored, given, [codes[name] for name in request.types], request)


def _merged(events: list[_Event], given: list[int], types: list[int], request: Request) -> _Columns:
    # A client may go on sending events after an update has stored them. Requests are exact to microseconds.
    already = (
        {(event[0] // 1000, event[2], kind) for event in events for kind in (0, event[3])} if given else set()
    )
    baskets = {event[0]: event[1] for event in events}
    newest, basket, untimed = max(baskets, default=NO_TIME), len(events), set()
    for item, time, kind in zip(given, request.times, types, strict=True):
        if item < 0:
            continue
        basket += 1
        if time == NO_TIME:
            # An event without a time is a basket of its own, after all that was listed before it.
            events.append((newest, basket, item, kind, NEVER))
            untimed.add(basket)
        elif (time // 1000, item, kind) not in already:
            events.append((time, baskets.setdefault(time, basket), item, kind, NEVER))
            newest = max(newest, time)
    until = NEVER if request.at == NO_TIME else request.at
    events = sorted(event for event in events if event[0] <= until or event[1] in untimed)
    # As in `Query.after_returns`: a returned item is not offered back, unless it was taken up again.
    last_seen = {item: NEVER if basket in untimed else time for time, basket, item, _, _ in events}
    returned = [item for _, _, item, _, when in events if last_seen[item] <= when < until]
    events = [event for event in events if event[4] >= until]
    return (
        [event[2] for event in events],
        [NO_TIME if event[1] in untimed else event[0] for event in events],
        [place == 0 or event[1] != events[place - 1][1] for place, event in enumerate(events)],
        [event[3] for event in events],
        returned,
    )
