"""Ranking test cases, and the metrics of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Floats, Histories, Ints, ranges
from asrep.evaluation.metrics import PerRequest, all_metrics
from asrep.evaluation.negatives import draw_negatives, sampled_ranks
from asrep.evaluation.replay import Replay
from asrep.models.base import Model
from asrep.runtime import workers
from asrep.scoring.query import Cases, Scorer
from asrep.scoring.ranking import best, chunks, eligible_scores, ranks_of

LIST_LENGTH = 10
_CASES_AT_ONCE = 20_000  # each holds a copy of its history
NEWCOMERS = "newcomers"
# Each group's name and its least training length.
_GROUPS = {NEWCOMERS: 0, "1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6-7": 6, "8-11": 8, "12-19": 12, "20+": 20}
GROUPS = tuple(_GROUPS)


@dataclass(frozen=True, eq=False)
class CaseResults:
    """Metrics for each test case. Every array has one entry a case."""

    full: Mapping[str, PerRequest]  # by metric, against the whole catalogue
    sampled: Mapping[str, PerRequest]  # by metric, against the sampled negatives
    # As `full`, with the user's own items out of the ranking and the targets; NaN where no target is left.
    discovery: Mapping[str, PerRequest]
    own_share: PerRequest  # of the places of the list, those that went to the user's own items
    lengths: Ints  # training events; 0 for a newcomer
    lists: Ints  # [cases, LIST_LENGTH] what was recommended, as `Lists.items`

    @classmethod
    def joined(cls, parts: Sequence["CaseResults"], rows: Ints) -> "CaseResults":
        """One result from parts that together hold the cases `rows`. It has no sampled metrics."""
        order = np.argsort(rows)

        def each(kind: str) -> dict[str, PerRequest]:
            return {
                name: np.concatenate([getattr(part, kind)[name] for part in parts])[order]
                for name in parts[0].full
            }

        arrays = (
            np.concatenate([getattr(part, name) for part in parts])[order]
            for name in ("own_share", "lengths", "lists")
        )
        return cls(each("full"), {}, each("discovery"), *arrays)

    @property
    def returning(self) -> Bools:
        """Who has a history. The headline figures are over these."""
        return self.lengths > 0

    @property
    def groups(self) -> Ints:
        """Indices into `GROUPS`."""
        return np.searchsorted(list(_GROUPS.values()), self.lengths, "right") - 1


def score_cases(
    scorer: Scorer,
    fallback: Scorer | None,
    cases: Cases,
    *,
    repeats: bool,
    lengths: Ints | None = None,
    seed: int | None = 0,
    offered: Bools | None = None,
    known: int | None = None,
) -> CaseResults:
    """Rank every case once. Newcomers go to `fallback`, or to `scorer` too if there is none.

    Pass a fold's `everyone` with its `lengths`: by default a case's length is that of its query, which under
    leave-one-out also counts the validation basket. With `repeats` off, a target that is already in the
    history is a miss, since no list could hold it. `seed` picks the negatives; None draws none.
    With `offered`, only those items are listed, and no item past its end. With `known`, an item from that
    index on is listed only for a user who has it.
    """
    shares = workers.sharded(
        len(cases),
        lambda rows: _ranked(scorer, fallback, cases.take(rows), rows, repeats, seed, offered, known),
    )
    nothing = *np.empty((3, 0), np.float32), np.empty((0, LIST_LENGTH), np.int64)
    full, sampled, among_new, lists = map(np.concatenate, zip(nothing, *shares, strict=True))
    query, targets = cases.query, cases.targets
    own = query.histories if query.excluded is None else query.histories.followed_by(query.excluded)
    listed_own = holds(own, np.arange(len(cases))[:, None], lists)
    return CaseResults(
        all_metrics(full, targets),
        {} if seed is None else all_metrics(sampled, targets),
        _metrics_of_some(among_new, targets, ~holds(own, targets.owners, targets.items)),
        listed_own.sum(1) / np.maximum((lists >= 0).sum(1), 1),
        query.histories.lengths if lengths is None else lengths,
        lists,
    )


def holds(histories: Histories, rows: Ints, items: Ints) -> Bools:
    """Whether the history at each of `rows` has the item at the same place of `items`. None has item -1."""
    width = max(histories.items.max(initial=0), items.max(initial=0)) + 2
    keys = np.append(np.sort(histories.owners * width + histories.items), np.iinfo(np.int64).max)
    wanted = rows * width + items
    found: Bools = keys[keys.searchsorted(wanted)] == wanted
    return found


def _metrics_of_some(ranks: Floats, targets: Histories, counted: Bools) -> dict[str, PerRequest]:
    """With only the `counted` targets. NaN for a case that has none."""
    targets = targets.keep(counted)
    rows = np.flatnonzero(targets.lengths)
    places = np.where(targets.lengths > 0, np.cumsum(targets.lengths > 0) - 1, -1)
    found = all_metrics(ranks[counted], targets.take(rows))
    return {name: np.append(values, np.nan)[places] for name, values in found.items()}


def score_replay(
    model: Model,
    fallback: Model,
    fitted_on: Dataset,
    replay: Replay,
    refresh_days: float | None,
    offered: Bools | None = None,
    *,
    any_own_item: bool = False,
) -> CaseResults:
    """Rank every replayed case with the model as it then stood. A history of unknown items gets `fallback`.

    With `any_own_item`, the model may list the items of a history that no refresh has told it of yet, as a
    shop's own "recently viewed" would.
    """
    parts, order, times, played = [], [], replay.refresh_times(refresh_days), replay
    if any_own_item:
        played = replace(replay, known=len(replay.items))
        fitted_on = replace(fitted_on, items=fitted_on.items.aligned(replay.items))
        model, fallback = model.refreshed(fitted_on, None), fallback.refreshed(fitted_on, None)
    for (current, trending), rows in played.rounds(fitted_on, [model, fallback], times):
        known = replay.known_before(int(times[rows[0]])) if any_own_item else None
        for part in np.array_split(rows, -(-len(rows) // _CASES_AT_ONCE)):
            cases = replay.take(part).cases()
            parts.append(
                score_cases(
                    current,
                    trending,
                    cases,
                    repeats=fitted_on.repeats,
                    lengths=np.maximum(cases.query.histories.lengths, 1),  # even if all was returned
                    seed=None,
                    offered=offered,
                    known=known,
                )
            )
        order.append(rows)
    return CaseResults.joined(parts, np.concatenate(order))


def _ranked(
    scorer: Scorer,
    fallback: Scorer | None,
    cases: Cases,
    keys: Ints,
    repeats: bool,
    seed: int | None,
    offered: Bools | None,
    known: int | None,
) -> tuple[Floats, Floats, Floats, Ints]:
    """Each target's full rank, sampled rank and rank among items new to the user; and each case's list."""
    item_count, targets = scorer.item_count, cases.targets
    allowed = None if offered is None else np.pad(offered, (0, item_count - len(offered)))
    cases = Cases(cases.query.within(item_count), targets)
    returning = cases.query.histories.lengths > 0
    full, sampled, among_new = np.empty((3, len(targets.items)), np.float32)
    lists = np.full((len(cases), LIST_LENGTH), -1)
    for source, members in (scorer, returning), (scorer if fallback is None else fallback, ~returning):
        group = np.flatnonzero(members)
        for part in chunks(cases.query.take(group), item_count):
            rows = group[part]
            chunk = cases.take(rows)
            scores = eligible_scores(
                source.predict(chunk.query), chunk.query, repeats=repeats, allowed=allowed
            )
            own = chunk.query.histories.owners, chunk.query.histories.items
            if known is not None:
                kept = scores[own]
                scores[:, known:] = -np.inf
                scores[own] = kept
            lists[rows, :item_count] = best(scores, LIST_LENGTH).items
            places = ranges(targets.offsets[rows], chunk.targets.lengths)
            full[places] = ranks_of(scores, chunk.targets.owners, chunk.targets.items)
            if seed is not None:
                negatives = draw_negatives(chunk, keys[rows], item_count, seed, repeats=repeats)
                sampled[places] = sampled_ranks(scores, chunk.targets, full[places], negatives)
            among_new[places] = full[places]
            if repeats:
                scores[own] = -np.inf
                among_new[places] = ranks_of(scores, chunk.targets.owners, chunk.targets.items)
    return full, sampled, among_new, lists
