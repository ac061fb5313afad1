"""How a model did for each user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Floats, Ints, ranges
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
    lengths: Ints  # training events; 0 for a newcomer
    lists: Ints  # [cases, LIST_LENGTH] what was recommended, as `Lists.items`

    @classmethod
    def joined(cls, parts: Sequence["CaseResults"], rows: Ints) -> "CaseResults":
        """One result from parts that together hold the cases `rows`. It has no sampled metrics."""
        order = np.argsort(rows)
        return cls(
            {name: np.concatenate([part.full[name] for part in parts])[order] for name in parts[0].full},
            {},
            np.concatenate([part.lengths for part in parts])[order],
            np.concatenate([part.lists for part in parts])[order],
        )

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
) -> CaseResults:
    """Rank every case once. Newcomers go to `fallback`, or to `scorer` too if there is none.

    Pass a fold's `everyone` with its `lengths`: by default a case's length is that of its query, which under
    leave-one-out also counts the validation basket. With `repeats` off, a target that is already in the
    history is a miss, since no list could hold it. `seed` picks the negatives; None draws none.
    With `offered`, only those items are listed, and no item past its end.
    """
    shares = workers.sharded(
        len(cases), lambda rows: _ranked(scorer, fallback, cases.take(rows), rows, repeats, seed, offered)
    )
    nothing = np.empty(0, np.float32), np.empty(0, np.float32), np.empty((0, LIST_LENGTH), np.int64)
    full, sampled, lists = map(np.concatenate, zip(nothing, *shares, strict=True))
    lengths = cases.query.histories.lengths if lengths is None else lengths
    against_sample = {} if seed is None else all_metrics(sampled, cases.targets)
    return CaseResults(all_metrics(full, cases.targets), against_sample, lengths, lists)


def score_replay(
    model: Model,
    fallback: Model,
    fitted_on: Dataset,
    replay: Replay,
    refresh_days: float | None,
    offered: Bools | None = None,
) -> CaseResults:
    """Rank every replayed case with the model as it then stood.

    A history of unknown items gets `fallback`.
    """
    parts, order = [], []
    for (current, trending), rows in replay.rounds(
        fitted_on, [model, fallback], replay.refresh_times(refresh_days)
    ):
        for part in np.array_split(rows, -(-len(rows) // _CASES_AT_ONCE)):
            cases = replay.take(part).cases()
            known = Cases(cases.query.within(current.item_count), cases.targets)
            lengths = np.maximum(cases.query.histories.lengths, 1)  # even if all was returned
            parts.append(
                score_cases(
                    current,
                    trending,
                    known,
                    repeats=fitted_on.repeats,
                    lengths=lengths,
                    seed=None,
                    offered=offered,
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
) -> tuple[Floats, Floats, Ints]:
    """Each target's full and sampled rank, and each case's list."""
    item_count, targets = scorer.item_count, cases.targets
    allowed = None if offered is None else np.pad(offered, (0, item_count - len(offered)))
    returning = cases.query.histories.lengths > 0
    full, sampled = np.empty((2, len(targets.items)), np.float32)
    lists = np.full((len(cases), LIST_LENGTH), -1)
    for source, members in (scorer, returning), (scorer if fallback is None else fallback, ~returning):
        group = np.flatnonzero(members)
        for part in chunks(cases.query.take(group), item_count):
            rows = group[part]
            chunk = cases.take(rows)
            scores = eligible_scores(
                source.predict(chunk.query), chunk.query, repeats=repeats, allowed=allowed
            )
            lists[rows, :item_count] = best(scores, LIST_LENGTH).items
            places = ranges(targets.offsets[rows], chunk.targets.lengths)
            full[places] = ranks_of(scores, chunk.targets.owners, chunk.targets.items)
            if seed is not None:
                negatives = draw_negatives(chunk, keys[rows], item_count, seed, repeats=repeats)
                sampled[places] = sampled_ranks(scores, chunk.targets, full[places], negatives)
    return full, sampled, lists
