"""The one way to a list. Every question, the export, the server and `evaluate` take it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from asrep.answering.constraints import Constraints
from asrep.answering.reasons import Reason, explained
from asrep.answering.selection import selected
from asrep.data.histories import Floats, Ints
from asrep.scoring import ranking
from asrep.scoring.prediction import Prediction, Retriever
from asrep.scoring.query import Query, Scorer
from asrep.scoring.ranking import barred, chunks, eligible_scores


@dataclass(frozen=True, eq=False)
class Lists(ranking.Lists):
    """A list for each request, in the model's indices, with reasons where they were asked for."""

    reasons: dict[int, list[Reason]] = field(default_factory=dict)  # by row

    @classmethod
    def gathered(cls, count: int, parts: Sequence[tuple[Ints, "Lists"]]) -> "Lists":
        """`count` lists, from parts that each have some of the rows. A later part replaces an earlier one."""
        if len(parts) == count == 1:
            return parts[0][1]
        shape = count, max((part.items.shape[1] for _, part in parts), default=0)
        lists = cls(np.full(shape, -1), np.full(shape, -np.inf, np.float32))
        for rows, part in parts:
            width = part.items.shape[1]
            lists.items[rows, :width], lists.scores[rows, :width] = part.items, part.scores
            lists.reasons.update({int(rows[row]): reasons for row, reasons in part.reasons.items()})
        return lists


def make_lists(
    scorer: Scorer,
    query: Query,
    constraints: Sequence[Constraints],
    retriever: Retriever | None = None,
    *,
    common_items: Callable[[], Ints] | None = None,
    on_scan: Callable[[Ints, Floats], object] | None = None,
) -> Lists:
    """The list of each request under its own constraints. It does not depend on the other requests.

    Without a `retriever` the whole catalogue is scored. Reasons are measured against `common_items`.
    `on_scan` is shown the rows and their scores whenever those cover the catalogue, to rank targets in.
    """
    parts = []
    for rows, depth in _batches(query, constraints, scorer.item_count, retriever):
        requests, own = (
            query if len(query) == 1 else query.take(rows),
            [constraints[row] for row in rows.tolist()],
        )
        prediction = scorer.predict(requests)
        candidates = _candidates(prediction, own[0], retriever, depth)
        scores = _scores(prediction, requests, own, candidates)
        lists = _lists(scores, candidates, selected(scores, candidates, requests.histories, own))
        if on_scan and candidates is None:
            on_scan(rows, scores)
        for row in (row for row, each in enumerate(own) if each.explain):
            assert common_items is not None
            listed = lists.items[row][lists.items[row] >= 0]
            lists.reasons[row] = explained(scorer, requests.take(np.array([row])), listed, common_items())
        parts.append((rows, lists))
        # Where the retriever's candidates cannot fill a list, the whole catalogue can.
        if depth and candidates is not None and len(short := rows[(lists.items >= 0).sum(1) < own[0].k]):
            parts.append(
                (short, make_lists(scorer, query.take(short), own[: len(short)], common_items=common_items))
            )
    return Lists.gathered(len(query), parts)


def _batches(
    query: Query, constraints: Sequence[Constraints], item_count: int, retriever: Retriever | None
) -> Iterator[tuple[Ints, int]]:
    """The rows that can be scored together, and how many items to retrieve for each; 0 for no retrieval."""
    groups: dict[tuple[bool, Constraints | None, int], list[int]] = defaultdict(list)
    for row, own in enumerate(constraints):
        depth = 0
        if retriever and own.among is None and not (own.exact if retriever.approximate else own.capped):
            # Rounded up, so that requests with histories of about the same length go together.
            spare = sum(int(each.lengths[row]) for each in barred(query, repeats=own.repeats))
            depth = own.k * (4 if own.capped else 1) + (spare and max(1 << (spare - 1).bit_length(), 8))
        groups[own.repeats, own if depth or own.among is not None else None, depth].append(row)
    for (_, _, depth), members in groups.items():
        rows = np.array(members)
        for part in chunks(query.take(rows), item_count, retriever) if len(rows) > 1 else [slice(None)]:
            yield rows[part], depth


def _candidates(
    prediction: Prediction, own: Constraints, retriever: Retriever | None, depth: int
) -> Ints | None:
    """[requests, any number] the items to score; None for the whole catalogue."""
    if own.among is not None:
        return np.tile(own.among, (len(prediction), 1))
    return prediction.propose(depth, retriever, own.allowed) if retriever and depth else None


def _scores(
    prediction: Prediction, query: Query, own: Sequence[Constraints], candidates: Ints | None
) -> Floats:
    """[requests, candidates], with -inf for an item that may not be listed."""
    first, allowed = own[0], own[0].allowed
    if any(each.allowed is not allowed for each in own):
        anything = np.ones(prediction.item_count, bool)
        allowed = np.array([anything if each.allowed is None else each.allowed for each in own])
    scores = eligible_scores(prediction, query, repeats=first.repeats, allowed=allowed, candidates=candidates)
    if first.behind is not None and scores.size:
        scores -= (np.ptp(scores) + 1) * first.behind[candidates]
    return scores


def _lists(scores: Floats, candidates: Ints | None, columns: Ints) -> Lists:
    rows, empty = np.arange(len(scores))[:, None], columns < 0
    items = columns if candidates is None else np.where(empty, -1, candidates[rows, columns])
    return Lists(items, np.where(empty, np.float32(-np.inf), scores[rows, columns]))
