"""The scale of a model's scores, which differs with the kind of model."""

from dataclasses import replace

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import NO_TIME, Histories
from asrep.scoring.query import Query, Scorer

_SPREAD = 9.0  # in log-odds, between the first item of a list and a middling one


def usual_requests(data: Dataset, count: int) -> Query:
    """The stored histories of at most `count` users, evenly spread, as an export asks about them.

    A shop without events has none, so single items of its catalogue stand in.
    """
    h = data.histories
    if not len(h.items):
        h = Histories.of_items(np.arange(data.item_count), np.ones(data.item_count, np.int64))
    rows = np.flatnonzero(h.lengths)
    rows = rows[:: -(-len(rows) // count)]
    return Query(h.take(rows), np.full(len(rows), NO_TIME), np.full(len(rows), -1))


def score_scale(model: Scorer, data: Dataset) -> float:
    """The factor that turns the model's scores roughly into log-odds."""
    whole = usual_requests(data, 16)
    h = whole.histories
    # With their first events alone too, since a finished history may leave a model little to say.
    scores = model.predict(
        whole.stacked(replace(whole, histories=h.select(h.offsets[:-1], np.arange(len(h) + 1))))
    ).scores()
    spread = float(np.quantile(scores.max(1) - np.median(scores, 1), 0.75))
    return _SPREAD / spread if spread > 1e-6 else 1.0
