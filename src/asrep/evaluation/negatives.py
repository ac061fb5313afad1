"""The paper's protocol: each target is ranked against 100 items drawn at random."""

import numpy as np

from asrep.data.histories import Floats, Histories, Ints
from asrep.scoring.query import Cases
from asrep.scoring.ties import scrambled

NEGATIVES = 100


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
