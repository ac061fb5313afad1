"""How a model did for each user."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from asrep.data.histories import Bools, Floats, Ints, ranges
from asrep.evaluation.metrics import PerRequest, all_metrics
from asrep.evaluation.negatives import draw_negatives, sampled_ranks
from asrep.runtime import workers
from asrep.scoring.query import Cases, Scorer
from asrep.scoring.ranking import best, chunks, eligible_scores, ranks_of

LIST_LENGTH = 10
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
    lists: Ints  # [cases, at most LIST_LENGTH] what was recommended, as `Lists.items`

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
    seed: int = 0,
) -> CaseResults:
    """Rank every case once. Newcomers go to `fallback`, or to `scorer` too if there is none.

    Pass a fold's `everyone` with its `lengths`: by default a case's length is that of its query, which under
    leave-one-out also counts the validation basket. With `repeats` off, a target that is already in the
    history is a miss, since no list could hold it. `seed` picks the negatives.
    """
    shares = workers.sharded(
        len(cases), lambda rows: _ranked(scorer, fallback, cases.take(rows), rows, repeats, seed)
    )
    full, sampled, lists = map(np.concatenate, zip(*shares, strict=True))
    lengths = cases.query.histories.lengths if lengths is None else lengths
    return CaseResults(all_metrics(full, cases.targets), all_metrics(sampled, cases.targets), lengths, lists)


def _ranked(
    scorer: Scorer, fallback: Scorer | None, cases: Cases, keys: Ints, repeats: bool, seed: int
) -> tuple[Floats, Floats, Ints]:
    """Each target's full and sampled rank, and each case's list."""
    item_count, targets = scorer.item_count, cases.targets
    returning = cases.query.histories.lengths > 0
    full, sampled = np.empty((2, len(targets.items)), np.float32)
    lists = np.empty((len(cases), min(LIST_LENGTH, item_count)), np.int64)
    for source, members in (scorer, returning), (scorer if fallback is None else fallback, ~returning):
        group = np.flatnonzero(members)
        for part in chunks(cases.query.take(group), item_count):
            rows = group[part]
            chunk = cases.take(rows)
            scores = eligible_scores(source.predict(chunk.query), chunk.query, repeats=repeats)
            lists[rows] = best(scores, LIST_LENGTH).items
            places = ranges(targets.offsets[rows], chunk.targets.lengths)
            full[places] = ranks_of(scores, chunk.targets.owners, chunk.targets.items)
            negatives = draw_negatives(chunk, keys[rows], item_count, seed, repeats=repeats)
            sampled[places] = sampled_ranks(scores, chunk.targets, full[places], negatives)
    return full, sampled, lists
