"""Whether a candidate may replace the current model, judged on new events that neither has seen."""

from dataclasses import dataclass

import numpy as np

from asrep.data.events import Events
from asrep.data.histories import Bools
from asrep.data.splits import Cut, time_at_share
from asrep.data.vocabulary import Vocabulary
from asrep.evaluation.case_results import score_cases
from asrep.evaluation.folds import fold_of
from asrep.evaluation.metrics import PerRequest
from asrep.evaluation.statistics import SIGNIFICANCE, paired_test
from asrep.runtime.run import Run
from asrep.scoring.ties import scrambled
from asrep.store.snapshot import Snapshot

LEAST_USERS = 30
_MOST_USERS = 20_000
_ONE_IN = 5  # of the new events, this part is held out


@dataclass(frozen=True)
class GateResult:
    """How the two models did on the held-out events."""

    users: int
    current: float  # NDCG@10
    candidate: float
    p_value: float

    @property
    def worse(self) -> bool:
        return self.candidate < self.current and self.p_value < SIGNIFICANCE

    def __str__(self) -> str:
        return (
            f"On the next baskets of {self.users:,} users, which neither model has trained on, NDCG@10 is "
            f"{self.candidate:.4f} for the candidate and {self.current:.4f} for the current model "
            f"(full ranking; paired test, p = {self.p_value:.2g})."
        )


class Gate:
    """Holds out the newest of the events after `learned_until`; without times, some of the `fresh` ones."""

    def __init__(self, events: Events, fresh: Bools, learned_until: int, run: Run) -> None:
        histories = events.histories
        self._events, self._cutoff = events, None
        if events.timed:
            later = histories.times[histories.times > learned_until]
            self._cutoff = time_at_share(later, 1 - 1 / _ONE_IN) if len(later) else learned_until + 1
            self.held = histories.times >= self._cutoff
        else:
            # Without times, only each user's own events have an order.
            self.held = fresh & (histories.ages == 0) & (scrambled(histories.owners) % _ONE_IN == 0)
        self._cut = Cut.ahead_of(histories, self.held)
        scored = np.flatnonzero(self._cut.target.lengths[: len(events.users)])
        returning = np.flatnonzero(self._cut.before.lengths[scored])
        self._cases = np.sort(run.random("gate").permutation(returning)[:_MOST_USERS])

    @property
    def users(self) -> int:
        return len(self._cases)

    def judge(self, current: Snapshot, candidate: Snapshot) -> GateResult:
        old, new = self._ndcg(current), self._ndcg(candidate)
        return GateResult(self.users, float(old.mean()), float(new.mean()), paired_test(new, old).p_value)

    def _ndcg(self, snapshot: Snapshot) -> PerRequest:
        users = Vocabulary(snapshot.users.ids[: snapshot.learned_users])
        fold = fold_of(self._events, self._cut, snapshot.items, cutoff=self._cutoff, users=users)
        cases = fold.everyone.take(self._cases)
        return score_cases(snapshot.model, snapshot.fallback, cases, repeats=snapshot.repeats).full["ndcg@10"]
