"""Limits on how many items of one kind a list may hold."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from asrep.data.attributes import TextAttribute
from asrep.data.histories import Floats, Ints
from asrep.kernels.dense import largest


@dataclass(frozen=True, eq=False)
class Caps:
    """The limits of one request."""

    per_value: Sequence[tuple[TextAttribute, int]] = ()  # an item without a value is not limited
    repeats: int | None = None  # the most items of the request's own history


def capped(scores: Floats, k: int, caps: Caps, own: Ints, candidates: Ints | None) -> Ints:
    """The places of the `k` best of one row of scores, passing over any item that would break a limit.

    `own` are the history's items, and `candidates` the item at each place, unless it is the whole catalogue.
    """
    chosen: list[int] = []
    counts = [Counter[int]() for _ in caps.per_value]
    owned = set() if caps.repeats is None else set(own.tolist())
    repeats_left, depth, row = caps.repeats or 0, min(3 * k, len(scores)), np.array([0, len(scores)])
    scores = scores.copy()
    while True:
        places = largest(scores, row, depth)[0]
        places = places[places >= 0]
        items = places if candidates is None else candidates[places]
        columns = [
            (c.values_of(items), limit, count)
            for (c, limit), count in zip(caps.per_value, counts, strict=True)
        ]
        for step, (place, item) in enumerate(zip(places.tolist(), items.tolist(), strict=True)):
            if (item in owned and not repeats_left) or _is_full(columns, step):
                continue
            chosen.append(place)
            if len(chosen) == k:
                return np.array(chosen)
            repeats_left -= item in owned
            for values, _, count in columns:
                for value in values[step]:
                    count[value] += 1
        if len(places) < depth:
            return np.array(chosen, np.int64)
        # The next round sees no item that is already ruled out, so it adds at least one.
        scores[places] = -np.inf
        for (column, limit), count in zip(caps.per_value, counts, strict=True):
            full = [value for value, taken in count.items() if taken >= limit]
            np.putmask(scores, column.has_any(full, candidates), -np.inf)
        if owned and not repeats_left:
            scores[own if candidates is None else np.isin(candidates, own)] = -np.inf


def _is_full(columns: Sequence[tuple[Sequence[Collection[int]], int, Counter[int]]], step: int) -> bool:
    for values, limit, count in columns:
        for value in values[step]:
            if count.get(value, 0) >= limit:
                return True
    return False
