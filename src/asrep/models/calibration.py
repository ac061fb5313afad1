"""The scale of a model's scores, which differs with the kind of model."""

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import NO_TIME
from asrep.scoring.query import Query, Scorer

_SPREAD = 4.0  # in log-odds, between the tenth item of a list and a middling one


def usual_requests(data: Dataset, count: int) -> Query:
    """The stored histories of at most `count` users, evenly spread, as an export asks about them."""
    rows = np.flatnonzero(data.histories.lengths)
    rows = rows[:: -(-len(rows) // count)]
    return Query(data.histories.take(rows), np.full(len(rows), NO_TIME), np.full(len(rows), -1))


def score_scale(model: Scorer, data: Dataset) -> float:
    """The factor that turns the model's scores roughly into log-odds."""
    scores = model.predict(usual_requests(data, 32)).scores()
    top, middle = np.quantile(scores, [max(1 - 10 / model.item_count, 0.9), 0.5], axis=1)
    spread = float(np.mean(top - middle))
    return _SPREAD / spread if spread > 1e-6 else 1.0
