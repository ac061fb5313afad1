"""What every model offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from asrep.data.histories import Histories
from asrep.runtime.run import Epoch, Run
from asrep.scoring.query import Query
from asrep.training.settings import Config
from asrep.training.task import Task


@dataclass(frozen=True, eq=False)
class State:
    """A fitted model as plain data. With its config, this is all that a model folder keeps of it."""

    tensors: Mapping[str, Tensor]
    choices: Mapping[str, Any] = field(default_factory=dict)  # JSON values: what validation decided

    def part(self, name: str) -> "State":
        """The inverse of `of_parts`."""
        prefix = f"{name}."
        tensors = {key.removeprefix(prefix): t for key, t in self.tensors.items() if key.startswith(prefix)}
        return State(tensors, self.choices[name])

    @staticmethod
    def of_parts(**parts: "State") -> "State":
        tensors = {f"{name}.{key}": t for name, part in parts.items() for key, t in part.tensors.items()}
        return State(tensors, {name: part.choices for name, part in parts.items()})


class Model(ABC):
    """A fitted model. It works in indices, never changes once made, and may score from several threads."""

    config_type: ClassVar[type[Config]] = Config
    uses_content: ClassVar[bool] = False  # whether it reads `Task.content`

    config: Config
    item_count: int
    record: tuple[Epoch, ...] = ()  # the epochs of the call that made it; empty once restored
    notes: tuple[str, ...] = ()  # sentences for the user on what validation decided; empty once restored

    @classmethod
    @abstractmethod
    def fit(cls, task: Task, config: Any, run: Run) -> Self:
        """Learn from `task.histories`, choosing on `task.validation` where there is one."""

    def refit(self, task: Task, run: Run) -> Self:
        """Learn afresh with the choices that this model made. The catalogue may be another one."""
        return self.fit(task, self.config, run)

    def update(self, task: Task, run: Run) -> Self:
        """Continue from this model on `task.histories`, which hold the old events and the new.

        Old items and users keep their indices; new ones follow them.
        """
        return self.refit(task, run)

    def refreshed(self, task: Task, run: Run) -> Self:
        """With counts and trend taken from `task`, and nothing trained. The catalogue is the same."""
        return self

    @abstractmethod
    def score(self, query: Query) -> Tensor:
        """See `Scorer.score`."""

    def priors(self, histories: Histories) -> Histories | None:
        """The items generated ahead of each history, oldest first; None if the model generates none."""
        return None

    def item_vectors(self) -> Tensor | None:
        """[items, dim], close in angle for similar items; None if the model has no such vectors."""
        return None

    @abstractmethod
    def state(self) -> State: ...

    @classmethod
    @abstractmethod
    def restore(cls, state: State, config: Any, device: torch.device) -> Self: ...
