"""`popular`: the items that most people had, for everyone."""

import math
from typing import Self

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Floats
from asrep.models.base import Model, State
from asrep.models.settings import Config
from asrep.models.signals.counts import FadedCounts
from asrep.scoring.prediction import ItemFeatures, Prediction
from asrep.scoring.query import Query
from asrep.scoring.ties import untied


class Popular(Model):
    """Scores each item by the logarithm of its count."""

    def __init__(self, counts: Floats) -> None:
        self.config, self.item_count, self._counts = Config(), len(counts), counts
        self.scores = untied(np.log1p(counts.astype(np.float32))[None])

    @classmethod
    def of(cls, data: Dataset) -> Self:
        return cls(FadedCounts(data.targets, data.item_count, [math.inf]).latest[0])

    def refreshed(self, data: Dataset, fresh: Bools | None) -> Self:
        return self.of(data)

    def predict(self, query: Query) -> Prediction:
        return Prediction.of(len(query), self.item_count, trend=ItemFeatures(self.scores[None]))

    def state(self) -> State:
        return State({"counts": self._counts})

    @classmethod
    def restore(cls, state: State, config: Config, data: Dataset) -> Self:
        return cls(state.arrays["counts"])
