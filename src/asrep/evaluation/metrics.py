"""Recall, NDCG and reciprocal rank for each request, from the ranks of its targets."""

import numpy as np
from numpy.typing import NDArray

from asrep.data.histories import Floats, Histories

PerRequest = NDArray[np.float64]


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
