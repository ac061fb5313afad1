"""Requests into a model's query: the stored history and the given events as one history, in indices."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from asrep.data.histories import NO_TIME, Histories, Ints, offsets_of
from asrep.recommender.requests import Request
from asrep.scoring.query import Query
from asrep.store.snapshot import Snapshot

# Time, basket among those of that time, item. Sorted, these are a history with each basket in index order.
_Event = tuple[int, int, int]
# The items, times and basket openings of one history.
_Columns = tuple[list[int], list[int], list[bool]]


def stored_query(snapshot: Snapshot, users: Ints) -> Query:
    """These users' stored histories, at the end of the log."""
    return Query.after_returns(
        snapshot.histories.take(users), np.full(len(users), NO_TIME), _learned(snapshot, users)
    )


def query_of(snapshot: Snapshot, requests: Sequence[Request]) -> tuple[Query, list[tuple[str, ...]]]:
    """The query, and the unknown items of each request."""
    found = snapshot.items.find(chain.from_iterable(request.items for request in requests)).tolist()
    users = snapshot.users.find(request.user or "" for request in requests)
    items: list[int] = []
    times: list[int] = []
    opens: list[bool] = []
    lengths, ats, unknown = [], [], []
    start = 0
    for request, user in zip(requests, users.tolist(), strict=True):
        given = found[start : start + len(request.items)]
        start += len(given)
        missed = (name for name, item in zip(request.items, given, strict=True) if item < 0)
        unknown.append(tuple(dict.fromkeys(missed)) if -1 in given else ())
        own_items, own_times, own_opens = _history(snapshot, request, given, user)
        items += own_items
        times += own_times
        opens += own_opens
        lengths.append(len(own_items))
        # A request is never older than its own events.
        newest = max(own_times, default=NO_TIME)
        ats.append(newest if request.at == NO_TIME and newest > snapshot.end else request.at)

    histories = Histories(
        np.array(items, np.int64),
        np.array(times if snapshot.end != NO_TIME else [NO_TIME] * len(times), np.int64),
        np.array(opens, bool),
        offsets_of(np.array(lengths, np.int64)),
    )
    at = np.array(ats if snapshot.end != NO_TIME else [NO_TIME] * len(ats), np.int64)
    return Query(histories, at, _learned(snapshot, users)), unknown


def _learned(snapshot: Snapshot, users: Ints) -> Ints:
    return np.where(users < snapshot.learned_users, users, -1)


def _history(snapshot: Snapshot, request: Request, given: list[int], user: int) -> _Columns:
    if user < 0 and request.times.count(NO_TIME) == len(given):
        known = [item for item in given if item >= 0]
        return known, [NO_TIME] * len(known), [True] * len(known)
    stored = snapshot.histories
    span = slice(*stored.offsets[user : user + 2]) if user >= 0 else slice(0)
    own = stored.items[span].tolist(), stored.times[span].tolist(), stored.opens[span].tolist()
    return _merged(own, given, request) if given or request.at != NO_TIME else own


def _merged(stored: _Columns, given: list[int], request: Request) -> _Columns:
    events: list[_Event] = []
    basket = 0
    for item, time, opens in zip(*stored, strict=True):
        basket += opens
        events.append((time, basket, item))
    # A client may go on sending events after an update has stored them. Requests are exact to microseconds.
    already = {(time // 1000, item) for time, _, item in events}
    baskets = {time: basket for time, basket, _ in events}
    newest = max(baskets, default=NO_TIME)
    untimed = set()
    for item, time in zip(given, request.times, strict=True):
        if item < 0:
            continue
        basket += 1
        if time == NO_TIME:
            # An event without a time is a basket of its own, after all that was listed before it.
            events.append((newest, basket, item))
            untimed.add(basket)
        elif (time // 1000, item) not in already:
            events.append((time, baskets.setdefault(time, basket), item))
            newest = max(newest, time)
    if request.at != NO_TIME:
        events = [event for event in events if event[0] <= request.at or event[1] in untimed]
    events.sort()
    return (
        [item for _, _, item in events],
        [NO_TIME if basket in untimed else time for time, basket, _ in events],
        [place == 0 or event[1] != events[place - 1][1] for place, event in enumerate(events)],
    )
