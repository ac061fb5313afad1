"""`evaluate --task audience`: how many of an item's later buyers are among the users named at the cut-off."""

from typing import Any

import numpy as np

from asrep.data.dataset import Dataset, are_targets
from asrep.data.histories import Bools, Floats, Ints
from asrep.evaluation.replay import Replay
from asrep.evaluation.statistics import compared
from asrep.models.audience import AudienceScorer
from asrep.models.base import Model, State
from asrep.scoring.ranking import best
from asrep.scoring.ties import scrambled

SIZE, METRIC = 100, "recall@100"
_LEAST_BUYERS, _ITEMS = 5, 400


def later_buyers(
    replay: Replay, users: Ints, count: int, random: np.random.Generator, least: int = _LEAST_BUYERS
) -> tuple[Ints, Bools]:
    """At most `count` known items that `least` of `users` had after the cut-off, and [users, items] who."""
    h = replay.histories.take(users)
    later = (h.times >= replay.cutoff) & are_targets(h, replay.target_types)
    h = h.keep(later & (h.items < replay.known)).distinct()
    items = np.sort(random.permutation(np.flatnonzero(np.bincount(h.items) >= least))[:count])
    h, bought = h.keep(np.isin(h.items, items)), np.zeros((len(users), len(items)), bool)
    bought[h.owners, items.searchsorted(h.items)] = True
    return items, bought


def _recall(scores: Floats, eligible: Bools, bought: Bools) -> np.ndarray:
    """The recall of each item that has enough buyers, from [users, items] scores. Ties fall arbitrarily."""
    kept = bought.sum(0) >= _LEAST_BUYERS
    scores, eligible, bought = scores[:, kept], eligible[:, kept], bought[:, kept]
    order = np.argsort(scrambled(np.arange(len(bought))))
    by_item = np.ascontiguousarray(np.where(eligible, scores, -1e9)[order].T, np.float32)
    top = order[best(by_item, SIZE).items].T
    recalls: np.ndarray = np.take_along_axis(bought, top, 0).sum(0) / bought.sum(0)
    return recalls


def score_audience(
    model: Model, weights: State | None, fitted_on: Dataset, replay: Replay, seed: int
) -> dict[str, Any] | None:
    """The figures that docs/evaluation.md lists for the task. None if no item has enough later buyers.

    Each simple rule is tried with several measures of activity, and its best counts.
    """
    users = np.flatnonzero(fitted_on.histories.lengths[: replay.user_count])
    items, bought = later_buyers(replay, users, _ITEMS, np.random.default_rng(seed))
    if not len(items):
        return None
    audience = AudienceScorer(model, fitted_on, weights)
    scores = audience.scores(users, items, replay.user_count)
    counts, lately = audience.purchases(users, items)
    known = np.isin(np.arange(len(fitted_on.histories)), users)
    listed = np.zeros((len(known), len(items)), bool)
    for place in range(len(items)):
        buyers = np.isin(np.arange(len(known)), users[counts[:, place] > 0])
        listed[audience.shortlist(known, buyers, SIZE), place] = True
    activities = [np.broadcast_to(each[:, None], scores.shape) for each in audience.activity[users, :6].T]
    past = [
        100 * first + each for each in activities for first in (counts > 0, counts, (counts > 0) + lately)
    ]

    def among(eligible: Bools, rules: dict[str, list[Floats]]) -> dict[str, Any] | None:
        wanted = bought & eligible
        if wanted.sum(0).max() < _LEAST_BUYERS:
            return None
        baselines = {
            name: {METRIC: max((_recall(each, eligible, wanted) for each in tried), key=np.mean)}
            for name, tried in rules.items()
        }
        return compared({METRIC: _recall(scores, eligible & listed[users], wanted)}, baselines, METRIC)

    active = {"the most active": activities}
    everyone = among(np.ones(scores.shape, bool), {"past buyers, then the most active": past, **active})
    return {"everyone": everyone, "new_buyers": among(counts == 0, active)}
