"""What fits one kind of model."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from asrep.fitting.task import Task
from asrep.models.base import Model
from asrep.runtime.run import Run

Fitted = TypeVar("Fitted", bound=Model)


class Fitter(ABC, Generic[Fitted]):
    """Turns a task into a model. It keeps no state of its own."""

    @abstractmethod
    def fit(self, task: Task, config: Any, run: Run) -> Fitted:
        """Learn from `task.histories`, choosing on the task's validation set where there is one."""

    def refit(self, model: Fitted, task: Task, run: Run) -> Fitted:
        """Learn from more events, with the choices that `model` made. The catalogue may be another one."""
        return self.fit(task, model.config, run)

    def update(self, model: Fitted, task: Task, run: Run) -> Fitted:
        """Continue from `model` on `task.histories`, which hold the old events and the new.

        Old items and users keep their indices; new ones follow them.
        """
        return self.refit(model, task, run)
