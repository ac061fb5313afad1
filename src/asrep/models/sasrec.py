"""SASRec (Kang and McAuley, 2018): a causal transformer that predicts the next item."""

from typing import ClassVar, Self

import torch
from torch import Tensor

from asrep.models.base import Model, State
from asrep.nn.network import Network
from asrep.nn.predictor import Predictor
from asrep.runtime.run import Run
from asrep.scoring.query import Query
from asrep.training.memory import network_needs, require_memory
from asrep.training.networks import new_network, restored_network, shape_of, stopping_cases, teach
from asrep.training.objectives import Lesson
from asrep.training.settings import Config, NetworkConfig, update_epochs
from asrep.training.task import Task


class SASRec(Model):
    config_type: ClassVar[type[Config]] = NetworkConfig
    config: NetworkConfig
    bidirectional: ClassVar[bool] = False
    stage: ClassVar[str] = "training"

    def __init__(self, config: NetworkConfig, network: Network, epochs: int) -> None:
        self.config, self.network, self._epochs = config, network, epochs
        self._predictor = Predictor(network)
        self.item_count = self._predictor.item_count

    @classmethod
    def _trained(
        cls, task: Task, config: NetworkConfig, run: Run, epochs: int, start: Network | None
    ) -> Self:
        require_memory(network_needs(task.histories, task.item_count, config), run.device)
        shape = shape_of(config, bidirectional=cls.bidirectional)
        network = new_network(shape, task.item_count, config, run, start=start)
        lesson = Lesson(task.histories, getattr(config, "mask_rate", 0.0) if cls.bidirectional else 0.0)
        cases = stopping_cases(task, config, run)
        outcome = teach(cls.stage, network, lesson, cases, task.repeats, config.lasting(epochs), run)
        model = cls(config, network, outcome.epochs)
        model.record = outcome.record
        return model

    @classmethod
    def fit(cls, task: Task, config: NetworkConfig, run: Run, start: Network | None = None) -> Self:
        return cls._trained(task, config, run, config.epochs, start)

    def refit(self, task: Task, run: Run, start: Network | None = None) -> Self:
        return self._trained(task, self.config, run, self._epochs, start)

    def update(self, task: Task, run: Run) -> Self:
        model = self._trained(task, self.config, run, update_epochs(self._epochs), self.network)
        model._epochs = self._epochs
        return model

    def score(self, query: Query) -> Tensor:
        return self._predictor.score(query)

    def item_vectors(self) -> Tensor:
        return self._predictor.vectors

    def state(self) -> State:
        return State(self.network.state_dict(), {"epochs": self._epochs})

    @classmethod
    def restore(cls, state: State, config: NetworkConfig, device: torch.device) -> Self:
        network = restored_network(shape_of(config, bidirectional=cls.bidirectional), state.tensors, device)
        return cls(config, network, state.choices["epochs"])
