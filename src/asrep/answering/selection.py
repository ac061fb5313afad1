"""The items that go on a list: the best ones, passing over any that would break a cap."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from asrep.answering.constraints import Constraints
from asrep.data.histories import Floats, Histories, Ints
from asrep.kernels.dense import largest


def selected(
    scores: Floats, candidates: Ints | None, histories: Histories, constraints: Sequence[Constraints]
) -> Ints:
    """[requests, the greatest k] the columns of `scores` that make each list. A short list ends in -1.

    `candidates` has the item of each score, unless the scores are those of the whole catalogue.
    """
    width = scores.shape[1]
    columns = largest(
        scores.ravel(), np.arange(len(scores) + 1) * width, min(max(c.k for c in constraints), width)
    )
    for row, own in enumerate(constraints):
        if own.capped:
            history = histories.items[histories.offsets[row] : histories.offsets[row + 1]]
            found = _capped(scores[row], own, history, None if candidates is None else candidates[row])
            columns[row, : len(found)], columns[row, len(found) :] = found, -1
        elif own.k < columns.shape[1]:
            columns[row, own.k :] = -1
    return columns


def _capped(scores: Floats, constraints: Constraints, history: Ints, candidates: Ints | None) -> list[int]:
    """The columns of the best of one row of scores, within the caps. An item without a value has no cap."""
    caps, k, chosen = constraints.caps, constraints.k, list[int]()
    counts = [Counter[int]() for _ in caps]
    owned = set() if constraints.max_repeats is None else set(history.tolist())
    repeats_left, depth, row = (
        constraints.max_repeats or 0,
        min(3 * k, len(scores)),
        np.array([0, len(scores)]),
    )
    scores = scores.copy()
    while True:
        places = largest(scores, row, depth)[0]
        places = places[places >= 0]
        items = places if candidates is None else candidates[places]
        columns = [(c.values_of(items), limit, count) for (c, limit), count in zip(caps, counts, strict=True)]
        for step, (place, item) in enumerate(zip(places.tolist(), items.tolist(), strict=True)):
            if (item in owned and not repeats_left) or _is_full(columns, step):
                continue
            chosen.append(place)
            if len(chosen) == k:
                return chosen
            repeats_left -= item in owned
            for values, _, count in columns:
                for value in values[step]:
                    count[value] += 1
        if len(places) < depth or not depth:
            return chosen
        # The next round sees no item that is already ruled out, so it adds at least one.
        scores[places] = -np.inf
        for (column, limit), count in zip(caps, counts, strict=True):
            full = [value for value, taken in count.items() if taken >= limit]
            np.putmask(scores, column.has_any(full, candidates), -np.inf)
        if owned and not repeats_left:
            scores[history if candidates is None else np.isin(candidates, history)] = -np.inf


def _is_full(columns: Sequence[tuple[Sequence[Collection[int]], int, Counter[int]]], step: int) -> bool:
    for values, limit, count in columns:
        for value in values[step]:
            if count.get(value, 0) >= limit:
                return True
    return False
