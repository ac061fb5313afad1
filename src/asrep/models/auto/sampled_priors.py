"""Priors as augmentation: drawn from the reverse network anew for each epoch, and unused in a request."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from asrep.data.histories import Floats, Histories, Ints
from asrep.models.priors import Shortlist, commonest
from asrep.nn.predictor import Predictor
from asrep.runtime import workers
from asrep.scoring.query import Query
from asrep.scoring.ranking import best, chunks

_SHORT = 8  # the most events of a history that gets priors
_POOL = 32  # the likeliest earlier items of a history, to draw from
_DRAWS = 2


@dataclass(frozen=True, eq=False)
class Pools:
    histories: Histories
    rows: Ints  # [short] the histories that get priors
    items: Ints  # [short, pool]
    chances: Floats  # [short, pool] the reverse network's probability of each

    @classmethod
    def of(cls, reverse: Predictor, histories: Histories, *, repeats: bool) -> Self:
        short = np.flatnonzero((histories.lengths > 0) & (histories.lengths <= _SHORT))
        scorer = Shortlist(reverse, commonest(histories, reverse.item_count))
        size = min(_POOL, scorer.item_count)

        def pools(share: Ints) -> tuple[Ints, Floats]:
            query = Query.of(histories.take(short[share]).reversed())
            items, chances = np.empty((len(query), size), np.int64), np.empty((len(query), size), np.float32)
            for rows in chunks(query, scorer.item_count):
                scores = scorer.eligible(query.take(rows).histories, repeats=repeats)
                top = best(scores.softmax(1).nan_to_num_(), size)
                items[rows], chances[rows] = scorer.items[top.items], top.scores
            return items, chances

        parts = workers.sharded(len(short), pools) or [pools(short)]
        return cls(histories, short, *map(np.concatenate, zip(*parts, strict=True)))

    def augmented(self, random: np.random.Generator) -> Histories:
        """The histories behind a few priors. A pool that holds more of the probability is used more often."""
        totals = self.chances.cumsum(1)
        confidence = totals[:, -1:]
        places = (totals[:, None] < random.random((len(totals), _DRAWS, 1)) * confidence[:, None]).sum(2)
        kept = random.random(places.shape) * 2 * confidence.mean() < confidence
        lengths = np.zeros(len(self.histories), np.int64)
        lengths[self.rows] = kept.sum(1)
        priors = np.take_along_axis(self.items, places, 1)[kept]
        return Histories.of_items(priors, lengths).followed_by(self.histories)
