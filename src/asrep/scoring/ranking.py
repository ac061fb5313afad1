"""Scores into lists and ranks. Evaluation, export and the server all rank here."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from asrep.data.histories import Bools, Floats, Histories, Ints, ranges
from asrep.kernels.dense import largest
from asrep.scoring.caps import Caps, capped
from asrep.scoring.prediction import Prediction, Retriever
from asrep.scoring.query import Cases, Query, Scorer

_SCORES_PER_CHUNK = 1 << 22
_SORTED_FROM = 32  # targets of a request, from which sorting its scores is faster than counting for each
_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True, eq=False)
class Lists:
    """The best items of each request, best first. A row with too few eligible items ends in -1."""

    items: Ints  # [requests, min(k, catalogue)]
    scores: Floats


def chunks(query: Query, item_count: int, retriever: Retriever | None = None) -> Iterator[Ints]:
    """Rows of `query` in groups whose scores take bounded memory. Requests close in time go together."""
    order = np.argsort(query.at, kind="stable")
    size = min(max(_SCORES_PER_CHUNK // item_count, 32 if retriever is None else 64), 1024)
    for start in range(0, len(order), size):
        yield order[start : start + size]


def _barred(query: Query, *, repeats: bool) -> list[Histories]:
    """The items that each request may not be given."""
    return [each for each in (None if repeats else query.histories, query.excluded) if each is not None]


def eligible_scores(
    prediction: Prediction,
    query: Query,
    *,
    repeats: bool,
    allowed: Bools | None = None,
    candidates: Ints | None = None,
) -> Floats:
    """[requests, items or candidates] scores: -inf for an item that may not be listed, and finite for others.

    `repeats` lets the items of a history return. `allowed` is a mask over the catalogue, or one for each
    request. A candidate of -1 is never listed, and NaN ranks last.
    """
    scores, rows = prediction.scores(candidates), np.arange(len(query))[:, None]
    if not (math.isfinite(scores.min(initial=0)) and math.isfinite(scores.max(initial=0))):
        np.nan_to_num(scores, copy=False, nan=_LOWEST)
    if candidates is None:
        if allowed is not None:
            # Arithmetic, since a masked write branches on every item.
            scores += np.array([-np.inf, 0], np.float32).take(allowed)
        for barred in _barred(query, repeats=repeats):
            scores[barred.owners, barred.items] = -np.inf
        return scores
    refused = candidates < 0
    if allowed is not None:
        refused |= ~(allowed[candidates] if allowed.ndim == 1 else allowed[rows, candidates])
    for barred in _barred(query, repeats=repeats):
        width = prediction.item_count
        refused |= np.isin(rows * width + candidates, barred.owners * width + barred.items, kind="sort")
    scores[refused] = -np.inf
    return scores


def best(scores: Floats, k: int, candidates: Ints | None = None) -> Lists:
    """The top `k` of each row of `eligible_scores`. Equal scores come in the order of their columns."""
    (count, width), rows = scores.shape, np.arange(len(scores))[:, None]
    places = largest(scores.ravel(), np.arange(count + 1) * width, min(k, width))
    items = places if candidates is None else np.where(places < 0, -1, candidates[rows, places])
    return Lists(items, np.where(places < 0, np.float32(-np.inf), scores[rows, places]))


def best_within(
    scores: Floats, k: int, query: Query, caps: Sequence[Caps | None], candidates: Ints | None = None
) -> Lists:
    """As `best`, with the limits of each request. `caps` may be empty."""
    if not any(caps):
        return best(scores, k, candidates)
    shape, h = (len(scores), min(k, scores.shape[1])), query.histories
    lists = Lists(np.full(shape, -1), np.full(shape, -np.inf, np.float32))
    for row, own in enumerate(caps):
        among = None if candidates is None else candidates[row]
        places = capped(
            scores[row], shape[1], own or Caps(), h.items[h.offsets[row] : h.offsets[row + 1]], among
        )
        lists.items[row, : len(places)] = places if among is None else among[places]
        lists.scores[row, : len(places)] = scores[row, places]
    return lists


def best_of(
    prediction: Prediction,
    query: Query,
    k: int,
    *,
    repeats: bool,
    allowed: Bools | None = None,
    caps: Sequence[Caps | None] = (),
    retriever: Retriever | None = None,
) -> Lists:
    """The top `k` for one chunk of requests: retrieve candidates, rank them exactly, and apply the limits.

    Without a retriever, or where its candidates cannot fill every list, the whole catalogue is ranked.
    """
    k = min(k, prediction.item_count)
    if retriever is not None and (retriever.approximate or not any(caps)):
        spare = sum(int(barred.lengths.max()) for barred in _barred(query, repeats=repeats))
        candidates = prediction.propose(k * (4 if any(caps) else 1) + spare, retriever, allowed)
        if candidates is not None and candidates.shape[1] >= k:
            scores = eligible_scores(
                prediction, query, repeats=repeats, allowed=allowed, candidates=candidates
            )
            lists = best_within(scores, k, query, caps, candidates)
            if (lists.items >= 0).all():
                return lists
    return best_within(eligible_scores(prediction, query, repeats=repeats, allowed=allowed), k, query, caps)


def top_k(
    scorer: Scorer,
    query: Query,
    k: int,
    *,
    repeats: bool,
    allowed: Bools | None = None,
    caps: Caps | None = None,
    retriever: Retriever | None = None,
) -> Lists:
    """`best_of` for any number of requests under the same rules, a chunk at a time."""
    shape = len(query), min(k, scorer.item_count)
    lists = Lists(np.empty(shape, np.int64), np.empty(shape, np.float32))
    for rows in chunks(query, scorer.item_count, retriever):
        part = query.take(rows)
        found = best_of(
            scorer.predict(part),
            part,
            k,
            repeats=repeats,
            allowed=allowed,
            caps=[caps] * len(rows),
            retriever=retriever,
        )
        lists.items[rows], lists.scores[rows] = found.items, found.scores
    return lists


def ranks_of(table: Floats, rows: Ints, columns: Ints) -> Floats:
    """The rank, from 1, of each `table[row, column]` in its row. `rows` ascends.

    A target ranks behind all that tie with it. One that is not eligible, is past the last column, or had
    no valid score has rank infinity.
    """
    own = _scores_at(table, rows, columns)
    ranks = np.empty(len(rows), np.float32)
    if np.array_equal(rows, np.arange(len(table))):
        ranks[:] = _count_at_least(table, own)
    else:
        starts = np.searchsorted(rows, np.arange(len(table) + 1))
        for row, part in enumerate(map(slice, starts[:-1], starts[1:])):
            if part.stop - part.start < _SORTED_FROM:
                ranks[part] = _count_at_least(table[row], own[part])
            else:
                ranks[part] = table.shape[1] - np.searchsorted(np.sort(table[row]), own[part])
    ranks[own <= _LOWEST] = np.inf
    return ranks


def ranks_within(lists: Lists, table: Floats, rows: Ints, columns: Ints) -> Floats:
    """`ranks_of`, cheaply, from the `best` of the table. A rank past the lists' length stops at it."""
    own = _scores_at(table, rows, columns)
    return np.where(own <= _LOWEST, np.inf, _count_at_least(lists.scores[rows], own)).astype(np.float32)


def _scores_at(table: Floats, rows: Ints, columns: Ints) -> Floats:
    inside = columns < table.shape[1]
    return np.where(inside, table[rows, columns * inside], -np.inf)


def _count_at_least(table: Floats, own: Floats) -> Ints:
    # Packing the comparison into bits first is several times faster than summing booleans.
    counts: Ints = np.bitwise_count(np.packbits(table >= own[:, None], axis=1)).sum(1, dtype=np.int64)
    return counts


def target_ranks(scorer: Scorer, cases: Cases, *, repeats: bool, k: int | None = None) -> Floats:
    """[targets] the rank of each held-out item in the whole catalogue, as `ranks_of` defines it.

    With `k` it is faster, and says of a rank past `k` only that it is past it.
    """
    ranks = np.empty(len(cases.targets.items), np.float32)
    for rows in chunks(cases.query, scorer.item_count):
        chunk = cases.take(rows)
        scores = eligible_scores(scorer.predict(chunk.query), chunk.query, repeats=repeats)
        places = ranges(cases.targets.offsets[rows], chunk.targets.lengths)
        wanted = scores, chunk.targets.owners, chunk.targets.items
        ranks[places] = ranks_of(*wanted) if k is None else ranks_within(best(scores, k + 1), *wanted)
    return ranks
