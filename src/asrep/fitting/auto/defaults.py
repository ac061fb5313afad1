"""What depends on how many events there are: the width of the content, and the blend's default weights."""

import math
from collections.abc import Mapping

import numpy as np

from asrep.data.dataset import Dataset
from asrep.models.blend import CONTEXTS, Blend
from asrep.models.content import FEATURES
from asrep.models.signals.base import Signal
from asrep.models.signals.content import ContentSimilarity

SMALL, LARGE = 10_000, 100_000  # events; in between, the weights move from the first set to the second
_SMALL_PULL = 4.0
_SMALL_WIDTH, _MOST_NUMBERS = 4, 1 << 25  # times FEATURES; and the most that widening gives a catalogue
_ENOUGH_HITS = 200  # validation cases with a target in the top ten; with fewer the pull grows in proportion
_LEANING = 2.5  # the most that content's weight is multiplied by, as items come to have under two events each
SMALL_CONTEXTS = "always", "short history", "same visit", "days away", "large basket"
# For a small log: a row for each of a signal's first features, and a column for each of those contexts. Its
# other features weigh nothing. `benchmarks/small_shops.py defaults` fits all but the network's. Those of
# `content` are then raised by hand to stay positive in every context, as it may be all that a shop has.
SMALL_WEIGHTS: Mapping[str, list[list[float]]] = {
    "network": [[0.1, 0, 0, 0, 0]],
    "content": [[1.6, -0.3, -0.7, -0.2, 0]],
    "trend": [
        [-0.06, 0.15, 0.15, 0.3, 0.12],
        [0.37, 0.18, -0.22, 0.27, -0.27],
        [0.43, -0.21, -0.34, -0.16, -0.31],
        [0.93, -0.18, 0.02, -0.13, -0.24],
        [-0.79, 0.0, -0.06, 0.23, -0.09],
        [0.29, 0.4, -0.36, -0.39, 0.26],
    ],
    "novelty": [],
    "follows": [[-0.18, 0.08, 1.01, -0.49, -0.16]],
    "goes_with": [[0.16, 0.61, 0.07, 0.27, -0.25]],
    "next_item": [[0.63, -0.44, 0.47, 0.07, -0.18]],
    "repurchase": [
        [2.34, -0.06, -1.21, 0.12, -0.22],
        [0.73, 0.37, 1.08, 0.5, 0.07],
        [1.34, -0.08, -0.52, 0.14, -0.05],
    ],
    "recency": [
        [-0.16, -0.06, -1.21, 0.12, -0.22],
        [0.32, 0.16, 0.4, -0.2, -0.15],
        [1.0, 0.29, -0.03, -0.43, -0.25],
    ],
}


def _largeness(data: Dataset) -> float:
    return min(math.log(max(len(data.histories.items) / SMALL, 1), LARGE / SMALL), 1)


def content_width(data: Dataset) -> int:
    """With few events, content has to tell the items apart, and is worth more features."""
    wanted = min(FEATURES * _SMALL_WIDTH ** (1 - _largeness(data)), _MOST_NUMBERS / max(data.item_count, 1))
    return max(32 * round(wanted / 32), FEATURES)


def default_pull(data: Dataset, hits: int) -> float:
    """How firmly a fit is drawn to the defaults.

    A small log's cases come from few users, and say less. And only the `hits` tell one blend from another.
    """
    return (_SMALL_PULL + (1 - _SMALL_PULL) * _largeness(data)) * max(_ENOUGH_HITS / max(hits, 1), 1)


def default_blend(signals: Mapping[str, Signal], data: Dataset) -> Blend:
    """Each signal's own default weights for a large log, and SMALL_WEIGHTS for a small one."""
    share = _largeness(data)
    weights, places = dict(Blend.default(signals).weights), list(map(CONTEXTS.index, SMALL_CONTEXTS))
    for name, rows in SMALL_WEIGHTS.items():
        # The trend of a log without times has fewer features.
        if name in weights and len(rows) <= weights[name].shape[1]:
            weights[name] *= share
            weights[name][places, : len(rows)] += (1 - share) * np.array(rows).T
    if ContentSimilarity.name in weights:
        sparsity = 2 * data.item_count / max(len(data.histories.items), 1)
        weights[ContentSimilarity.name] *= np.clip(sparsity**0.5, 1, _LEANING) ** (1 - share)
    return Blend(weights, np.array([np.eye(len(CONTEXTS))[0], np.ones(len(CONTEXTS))], np.float32))
