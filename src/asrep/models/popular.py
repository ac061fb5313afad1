"""The most frequent items, for everyone."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from asrep.models.base import Model, State
from asrep.runtime.run import Run
from asrep.scoring.query import Query
from asrep.scoring.ties import untied
from asrep.training.settings import Config
from asrep.training.task import Task


class Popular(Model):
    def __init__(self, counts: Tensor) -> None:
        self.config = Config()
        self.item_count = len(counts)
        self._counts = counts
        self._scores = untied(counts.float().log1p()[None])

    @classmethod
    def fit(cls, task: Task, config: Config, run: Run) -> Self:
        counts = np.bincount(task.histories.items, minlength=task.item_count)
        return cls(torch.as_tensor(counts, device=run.device))

    def refreshed(self, task: Task, run: Run) -> Self:
        return self.refit(task, run)

    def score(self, query: Query) -> Tensor:
        return self._scores.repeat(len(query), 1)

    def state(self) -> State:
        return State({"counts": self._counts})

    @classmethod
    def restore(cls, state: State, config: Config, device: torch.device) -> Self:
        return cls(state.tensors["counts"].to(device))
