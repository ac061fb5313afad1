"""One network of `auto`: pre-trained in reverse, fine-tuned forwards, then given priors if they help."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from asrep.data.histories import Histories
from asrep.models.auto.sampled_priors import Pools
from asrep.models.base import State
from asrep.nn.network import Network
from asrep.nn.packing import on
from asrep.nn.predictor import Predictor
from asrep.runtime.run import Epoch, Run
from asrep.scoring.query import Cases
from asrep.training.loop import Window
from asrep.training.networks import new_network, restored_network, shape_of, teach
from asrep.training.objectives import Lesson
from asrep.training.settings import NetworkConfig, update_epochs
from asrep.training.task import Task

# The share of an update that is averaged. More would keep the old weights, and new items' random start.
_UPDATE_AVERAGED = 0.4


@dataclass(frozen=True)
class Recipe:
    """How a network is taught. The ablation in benchmarks/ turns these parts off one at a time."""

    horizon: int = 4  # baskets ahead that each position predicts
    fade: float = 0.6
    gaps: bool = True
    reverse_epochs: int = 4
    priors: bool = True
    averaged_epochs: float = 4.0  # a long average gives part of what an ensemble does


@dataclass(frozen=True)
class Epochs:
    reverse: int
    forward: int
    priors: int


@dataclass(frozen=True, eq=False)
class Member:
    network: Network  # with content folded into its item table, so that scoring needs no features
    projection: Tensor | None  # what the content was multiplied by
    epochs: Epochs

    def state(self) -> State:
        projection = {} if self.projection is None else {"projection": self.projection}
        choices = {"epochs": vars(self.epochs), "gaps": self.network.shape.gaps}
        return State({**self.network.state_dict(), **projection}, choices)

    @classmethod
    def restore(cls, state: State, config: NetworkConfig, device: torch.device) -> Self:
        tensors = dict(state.tensors)
        projection = tensors.pop("projection", None)
        network = restored_network(shape_of(config, gaps=state.choices["gaps"]), tensors, device)
        return cls(network, projection, Epochs(**state.choices["epochs"]))


class Teacher:
    """Trains one network on one task, and keeps the record of it."""

    def __init__(
        self, task: Task, features: Tensor | None, config: NetworkConfig, recipe: Recipe, run: Run, label: str
    ) -> None:
        self._task, self._config, self._recipe, self._run, self._label = task, config, recipe, run, label
        self._network = new_network(
            shape_of(config, gaps=recipe.gaps), task.item_count, config, run, features=features
        )
        self.record: list[Epoch] = []

    def _teach(
        self, stage: str, lesson: Lesson, epochs: int, cases: Cases | None = None
    ) -> tuple[int, float]:
        """The epoch that was kept, and its validation."""
        config, name = self._config.lasting(epochs), self._label + stage
        outcome = teach(name, self._network, lesson, cases, self._task.repeats, config, self._run)
        self.record += outcome.record
        return outcome.epochs, outcome.record[outcome.epochs - 1].validation or 0.0

    def _lesson(self, histories: Histories, *, warm: bool = False) -> Lesson:
        window = Window(self._recipe.averaged_epochs, warm)
        return Lesson(histories, horizon=self._recipe.horizon, fade=self._recipe.fade, window=window)

    def trained(self, most: Epochs, cases: Cases | None) -> Member:
        """With `cases`, each forward stage keeps its best epoch, and priors stay only if they raise it."""
        histories, network, pools = self._task.histories, self._network, None
        if most.reverse:
            self._teach("reverse pre-training", self._lesson(histories.reversed()), most.reverse)
            if most.priors:
                pools = Pools.of(Predictor(network), histories, repeats=self._task.repeats)
        forward, quality = self._teach("fine-tuning", self._lesson(histories), most.forward, cases)
        member = self._folded(Epochs(most.reverse, forward, 0))
        if pools is None or not len(pools.rows):
            return member
        lesson = replace(self._lesson(histories, warm=True), augment=pools.augmented)
        priors, augmented = self._teach("sampled priors", lesson, most.priors, cases)
        return self._folded(replace(member.epochs, priors=priors)) if augmented >= quality else member

    def continued(self, old: Member) -> Member:
        items = self._network.items
        with torch.no_grad():
            for name, parameter in old.network.named_parameters():
                self._network.get_parameter(name)[: len(parameter)] = parameter
            if items.features is not None and old.projection is not None:
                known = len(old.network.items)
                items.projection.copy_(old.projection)
                items.ids.weight[:known] -= items.features[:known] @ items.projection
        epochs = update_epochs(old.epochs.forward + old.epochs.priors)
        window = Window(_UPDATE_AVERAGED * epochs, warm=True)
        self._teach("updating", replace(self._lesson(self._task.histories), window=window), epochs)
        return self._folded(old.epochs)

    @torch.no_grad()
    def _folded(self, epochs: Epochs) -> Member:
        items, device = self._network.items, self._run.device
        # An item without events has only ever been a negative, which says nothing of it. It takes the
        # mean id of the rarest items, so that its content decides.
        counts = np.bincount(self._task.histories.items, minlength=len(items))
        rare = on(device, (counts > 0) & (counts <= np.quantile(counts[counts > 0], 0.25)))
        cold, table = on(device, counts == 0), items().clone()
        table[cold] += items.ids.weight[rare].mean(0) - items.ids.weight[cold]
        tensors = {name: t for name, t in self._network.state_dict().items() if not name.startswith("items.")}
        network = restored_network(self._network.shape, {**tensors, "items.ids.weight": table}, device)
        return Member(network, None if items.features is None else items.projection.detach().clone(), epochs)
