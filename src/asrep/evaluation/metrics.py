"""Recall, NDCG and reciprocal rank for each request, in the full ranking or among sampled items."""

import numpy as np
from numpy.typing import NDArray

from asrep.data.histories import Floats, Histories, Ints
from asrep.scoring.query import Cases
from asrep.scoring.ties import scrambled

PerRequest = NDArray[np.float64]
NEGATIVES = 100  # in the paper's protocol, each target is ranked against this many random items
HEADLINE = "ndcg@10"  # of the full ranking: the measure that names the best model


def _sums(values: NDArray[np.generic], targets: Histories) -> PerRequest:
    return np.bincount(targets.owners, values.astype(np.float64), len(targets)).astype(np.float64)


def recall(ranks: Floats, targets: Histories, k: int) -> PerRequest:
    return _sums(ranks <= k, targets) / targets.lengths


def ndcg(ranks: Floats, targets: Histories, k: float = np.inf) -> PerRequest:
    ideal = np.arange(len(ranks)) - targets.offsets[targets.owners] + 1
    gain = _sums((ranks <= k) / np.log2(ranks.astype(np.float64) + 1), targets)
    return gain / _sums((ideal <= k) / np.log2(ideal + 1), targets)


def reciprocal_rank(ranks: Floats, targets: Histories) -> PerRequest:
    """One over the rank of the best-placed target, with no cut-off."""
    return 1 / np.minimum.reduceat(ranks.astype(np.float64), targets.offsets[:-1])


def all_metrics(ranks: Floats, targets: Histories) -> dict[str, PerRequest]:
    """Every metric that a comparison reports, by name."""
    metrics = {f"{at.__name__}@{k}": at(ranks, targets, k) for at in (recall, ndcg) for k in (5, 10, 20)}
    return metrics | {"mrr": reciprocal_rank(ranks, targets)}


def draw_negatives(cases: Cases, keys: Ints, item_count: int, seed: int, *, repeats: bool = False) -> Ints:
    """[cases, NEGATIVES] distinct items, uniform over those that could be listed and are not targets.

    With `repeats` that includes the history, or else a model could put all of it first at no cost.
    A case's draw depends on the seed and its key, not on the cases beside it. Where the catalogue has too
    few such items, the row holds them all, and -1 elsewhere.
    """
    own = cases.targets if repeats else cases.query.histories.followed_by(cases.targets)
    pairs = np.unique((own.owners * item_count + own.items)[own.items < item_count])
    starts = np.searchsorted(pairs, np.arange(len(cases) + 1) * item_count)
    counts = np.diff(starts)

    salt = int(np.random.default_rng(seed).integers(2**62))
    noise = scrambled(scrambled(keys * NEGATIVES + np.arange(NEGATIVES)[:, None], salt) >> 8) >> 8
    # Floyd's sampling of places among the free items, for all cases at once.
    places = np.empty((NEGATIVES, len(cases)), np.int64)
    for step in range(NEGATIVES):
        top = item_count - counts - NEGATIVES + step
        place = noise[step] % np.maximum(top + 1, 1)
        places[step] = np.where((top < 0) | (places[:step] == place).any(0), top, place)

    # The n-th free item is n plus the number of own items that have at most n free items before them.
    free_before = pairs - (np.arange(len(pairs)) - np.repeat(starts[:-1], counts))
    passed = np.searchsorted(free_before, np.arange(len(cases)) * item_count + places, "right") - starts[:-1]
    return np.where(places < 0, -1, places + passed).T


def sampled_ranks(scores: Floats, targets: Histories, full_ranks: Floats, negatives: Ints) -> Floats:
    """[targets] the rank of each among its case's negatives and targets. A certain miss stays one."""
    item_count = scores.shape[1]
    negative_scores = np.where(negatives < 0, -np.inf, np.take_along_axis(scores, negatives, 1))
    own = scores[targets.owners, np.minimum(targets.items, item_count - 1)]
    negatives_ahead = (negative_scores[targets.owners] >= own[:, None]).sum(1)

    # The full ranks already order the targets of a case among themselves.
    keys = targets.owners * (item_count + 2) + np.minimum(full_ranks, item_count + 1).astype(np.int64)
    place = np.searchsorted(np.sort(keys), keys, "right") - targets.offsets[targets.owners]
    return np.where(np.isfinite(full_ranks), negatives_ahead + place, np.inf).astype(np.float32)
