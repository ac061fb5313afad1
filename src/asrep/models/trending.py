"""Popularity in which an event's weight halves every so many days. It is also every model's fallback."""

import math
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from asrep.data.histories import NO_TIME, Ints
from asrep.models.base import Model, State
from asrep.models.trend import Trend
from asrep.nn.packing import on
from asrep.runtime.run import Run
from asrep.scoring.query import Query
from asrep.scoring.ties import untied
from asrep.training.loop import Validation
from asrep.training.settings import Config
from asrep.training.task import Task

_CASES = 2048  # enough to choose one number on


class TrendingConfig(Config):
    half_life_days: float = Field(0.0, ge=0, description="How fast events fade; 0 chooses it on validation.")


def half_life_ladder(span_days: float) -> list[float]:
    """Powers of two, in days, from about the length of the log to a thousandth of it."""
    top = round(math.log2(max(span_days, 1e-3)))
    return [2.0**power for power in range(top, top - 11, -1)]


class Trending(Model):
    config_type = TrendingConfig
    config: TrendingConfig

    def __init__(self, config: TrendingConfig, trend: Trend, half_life: float, device: torch.device) -> None:
        self.config, self.half_life, self._device = config, half_life, device
        self.trend = trend.with_half_lives([half_life, math.inf])
        self.item_count = trend.item_count
        self._untie = True

    @classmethod
    def fit(cls, task: Task, config: TrendingConfig, run: Run) -> Self:
        trend = Trend.of(task.histories, task.item_count, [])
        ladder = half_life_ladder(trend.span_days)
        if config.half_life_days or task.validation is None or not trend.span_days:
            return cls(config, trend, config.half_life_days or ladder[4], run.device)
        cases = task.validation.sample(_CASES, run.random("trending"))

        def quality(half_life: float) -> float:
            trial = cls(config, trend, half_life, run.device)
            trial._untie = False  # it costs a sort for each distinct time, and cannot sway this choice
            return Validation(cases, task.repeats, lambda: trial).measure()

        model = cls(config, trend, max(ladder, key=quality), run.device)
        model.notes = (f"Trending items: a half-life of {model.half_life:.3g} days, chosen on validation.",)
        return model

    def refit(self, task: Task, run: Run) -> Self:
        trend = Trend.of(task.histories, task.item_count, [])
        return type(self)(self.config, trend, self.half_life, run.device)

    def refreshed(self, task: Task, run: Run) -> Self:
        return self.refit(task, run)

    def _scores_at(self, at: Ints) -> Tensor:
        counts, rows = self.trend.counts(at)
        # Among items whose events have all faded, the plain count decides.
        scores = torch.from_numpy(1e9 * counts[:, 0] + 1e3 * counts[:, 1]).log1p_()
        return (untied(scores) if self._untie else scores).to(self._device)[on(self._device, rows)]

    @cached_property
    def _latest(self) -> Tensor:
        return self._scores_at(np.array([NO_TIME]))

    def score(self, query: Query) -> Tensor:
        if self.trend.is_latest(query.at):
            return self._latest.repeat(len(query), 1)
        return self._scores_at(query.at)

    def state(self) -> State:
        return State(self.trend.tensors(), {"half_life_days": self.half_life, "items": self.item_count})

    @classmethod
    def restore(cls, state: State, config: TrendingConfig, device: torch.device) -> Self:
        trend = Trend.restored(dict(state.tensors), state.choices["items"], [])
        return cls(config, trend, state.choices["half_life_days"], device)
