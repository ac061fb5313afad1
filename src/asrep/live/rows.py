"""Rows of the table of events, straight into histories.

A server needs this for every refresh and many requests, where the reader of files would take a quarter of a
second. It drops nothing: far-off times and robots show only beside a model's own events.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from asrep.data.event_types import is_return, type_code, with_negatives
from asrep.data.events import Events
from asrep.data.histories import NEVER, NO_TIME, Bools, Histories, Ints, offsets_of
from asrep.data.vocabulary import Vocabulary
from asrep.reading.log.details import MAX_TYPES

COLUMNS = "person", "item", "time", "type", "quantity", "order"


def events_of(pages: Iterable[Sequence[Any]], logins: Mapping[str, str], stored: Events) -> Events:
    """The log of some pages of rows, in the journal's order, that is to continue `stored`.

    A row starts with `COLUMNS`. `logins` gives the user of each visitor's key that has one.
    """
    users, items, names, orders = (defaultdict[Any, int](count().__next__) for _ in range(4))
    numbered, amounts = [np.empty((5, 0), np.int64)], [np.empty(0, np.float32)]
    for page in filter(None, pages):
        people, *columns = list(zip(*page, strict=True))[: len(COLUMNS)]
        coded = (
            (users, map(logins.get, people, people)),
            (items, columns[0]),
            (names, columns[2]),
            (orders, columns[4]),
        )
        numbered.append(np.array([columns[1], *([*map(codes.__getitem__, cells)] for codes, cells in coded)]))
        amounts.append(np.nan_to_num(np.array(columns[3], np.float32), nan=1))
    (times, owners, chosen, named, ordered), sizes = np.hstack(numbered), np.concatenate(amounts)

    types, refunds = _types([name or "" for name in names], stored.types)
    kinds = np.array([type_code(types, name or "") for name in names], np.uint8)[named]
    back = (sizes < 0) | refunds[named]
    timed = stored.timed or not len(stored.histories.items)
    places = times if timed else np.arange(len(times))
    # The lines of an order are one basket, at its earliest time. A return keeps its own.
    lines = np.flatnonzero((ordered != orders.get(None, -1)) & ~back)
    baskets = np.unique_inverse(owners[lines] * len(orders) + ordered[lines]).inverse_indices
    earliest = np.full(len(lines), NEVER)
    np.minimum.at(earliest, baskets, places[lines])
    places[lines] = earliest[baskets]

    def histories(among: Bools) -> Histories:
        rows: Ints = np.flatnonzero(among)
        rows = rows[np.lexsort((sizes[rows], kinds[rows], chosen[rows], places[rows], owners[rows]))]
        starts = np.ones(len(rows), bool)
        starts[1:] = (np.diff(owners[rows]) != 0) | (np.diff(places[rows]) != 0)
        optional: dict[str, Any] = {"types": kinds[rows]} if types else {}
        if (sizes[rows] != 1).any():
            optional["quantities"] = np.abs(sizes[rows])
        offsets = offsets_of(np.bincount(owners[rows], minlength=len(users)))
        return Histories(
            chosen[rows], places[rows] if timed else np.full(len(rows), NO_TIME), starts, offsets, optional
        )

    events = Events(
        histories(~back),
        Vocabulary(tuple(users)),
        Vocabulary(tuple(items)),
        types=types,
        returns=histories(back) if back.any() else None,
        reading={key: stored.reading[key] for key in ("keep_odd", "negative") if key in stored.reading},
    )
    return with_negatives(events)


def _types(names: Sequence[str], stored: Sequence[str]) -> tuple[tuple[str, ...], Bools]:
    """The types, each in its first spelling; and which names are no type but a return, as "refund" is."""
    types: list[str] = []
    known = (*stored, *names[:MAX_TYPES])
    refunds = np.array([is_return(name, known) for name in names], bool)
    for name, refund in zip(names, refunds, strict=True):
        if name and not refund and len(types) < MAX_TYPES and not type_code(types, name):
            types.append(name)
    return tuple(types), refunds
