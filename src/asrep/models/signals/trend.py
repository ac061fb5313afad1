"""The signals `trend` and `target_trend`: what people have had lately."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import Floats, Histories
from asrep.models.base import State
from asrep.models.signals.base import Signal
from asrep.models.signals.counts import FadedCounts, span_days
from asrep.scoring.prediction import ItemFeatures
from asrep.scoring.query import Query

_PSEUDO_COUNT = 0.3
_HALF_LIVES = 5  # each a quarter of the one before, from an eighth of the log's length


class Trend(Signal):
    """The logarithm of each item's count before the request, at several half-lives and unfaded."""

    name, reason = "trend", "trending"
    _weight = 1.8  # by default, of all the half-lives together

    def __init__(self, counts: FadedCounts) -> None:
        self.counts, faded = counts, counts.half_lives[:-1]
        self.features = {**{f"{days:g} days": self._weight / len(faded) for days in faded}, "unfaded": 0.15}

    @staticmethod
    def _counted(data: Dataset) -> Histories:
        return data.histories

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        span = span_days(data.histories)
        days = [2.0 ** (round(math.log2(span)) - 3 - 2 * step) for step in range(_HALF_LIVES)] if span else []
        return cls(FadedCounts(cls._counted(data), data.item_count, [*days, math.inf]))

    def refit(self, data: Dataset) -> Self:
        return type(self)(FadedCounts(self._counted(data), data.item_count, self.counts.half_lives))

    @cached_property
    def _latest(self) -> ItemFeatures:
        return ItemFeatures(_logarithms(self.counts.latest[None]))

    def term(self, query: Query) -> ItemFeatures:
        if self.counts.is_latest(query.at):
            return self._latest
        counts, moments = self.counts.before(query.at)
        return ItemFeatures(_logarithms(counts), moments)

    def state(self) -> State:
        return self.counts.state()

    @classmethod
    def restore(cls, state: State, data: Dataset) -> Self:
        return cls(FadedCounts.restore(state, cls._counted(data), data.item_count))


class TargetTrend(Trend):
    """The same over only the events to predict, such as purchases."""

    name, _weight = "target_trend", 0.5

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        return bool(data.target_types)

    @staticmethod
    def _counted(data: Dataset) -> Histories:
        return data.targets


def _logarithms(counts: Floats) -> Floats:
    logarithms: Floats = np.log(counts + np.float32(_PSEUDO_COUNT))
    return logarithms
