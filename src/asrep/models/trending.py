"""`trending`: popularity in which an event's weight halves every so many days. Every model's fallback."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from asrep.data.dataset import Dataset
from asrep.data.histories import DAY, NO_TIME, Bools, Floats
from asrep.models.base import Model, State
from asrep.models.settings import Config
from asrep.models.signals.counts import FadedCounts
from asrep.runtime.caching import cached_property
from asrep.scoring.prediction import ItemFeatures, Prediction
from asrep.scoring.query import Query
from asrep.scoring.ties import untied

FRESH = 2 * DAY  # a request at most this long after the newest event is one for fresh counts


class TrendingConfig(Config):
    half_life_days: float = Field(0.0, ge=0, description="How fast events fade; 0 chooses it on validation.")


class Trending(Model):
    """Scores each item by the logarithm of its faded count.

    It has two half-lives, since what sells tomorrow and what sells over the next weeks are different
    questions. The second is for a request that has a time, while the counts are fresh.
    """

    config_type = TrendingConfig
    config: TrendingConfig

    def __init__(self, config: TrendingConfig, counts: FadedCounts) -> None:
        self.config, self.counts, self.item_count = config, counts, counts.item_count

    @classmethod
    def of(cls, data: Dataset, config: TrendingConfig, half_lives: tuple[float, float]) -> Self:
        return cls(config, FadedCounts(data.targets, data.item_count, [*half_lives, math.inf]))

    @property
    def half_lives(self) -> tuple[float, float]:
        return self.counts.half_lives[0], self.counts.half_lives[1]

    def refreshed(self, data: Dataset, fresh: Bools | None) -> Self:
        return self.of(data, self.config, self.half_lives)

    @staticmethod
    def _scores(faded: Floats, plain: Floats) -> Floats:
        # Among items whose events have all faded, the plain count decides.
        return untied(np.log1p(1e9 * faded + 1e3 * plain))[:, None]

    @cached_property
    def _latest(self) -> Floats:
        return self._scores(self.counts.latest[:2], self.counts.latest[2])

    def trend(self, query: Query) -> ItemFeatures:
        """The scores, as a term that other baselines build on."""
        if not self.counts.is_latest(query.at):
            counts, moments = self.counts.before(query.at)
            if self.half_lives[0] == self.half_lives[1]:
                return ItemFeatures(self._scores(counts[:, 0], counts[:, 2]), moments)
            tables = self._scores(counts[:, :2].reshape(-1, self.item_count), counts[:, 2].repeat(2, 0))
            return ItemFeatures(tables, 2 * moments + self._live(query))
        live = self._live(query)
        if live.all() or not live.any():
            return ItemFeatures(self._latest[int(live.any()), None])
        return ItemFeatures(self._latest, live.astype(np.int64))

    def _live(self, query: Query) -> Bools:
        live: Bools = (query.at != NO_TIME) & (query.at <= self.counts.end + FRESH)
        return live

    def predict(self, query: Query) -> Prediction:
        return Prediction.of(len(query), self.item_count, trend=self.trend(query))

    def state(self) -> State:
        return self.counts.state()

    @classmethod
    def restore(cls, state: State, config: TrendingConfig, data: Dataset) -> Self:
        return cls(config, FadedCounts.restore(state, data.targets, data.item_count))
