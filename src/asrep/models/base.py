"""What every fitted model offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Floats, Histories
from asrep.models.settings import Config
from asrep.runtime.run import Epoch
from asrep.scoring.prediction import Prediction
from asrep.scoring.query import Query


@dataclass(frozen=True, eq=False)
class State:
    """A fitted model as plain data. With its config, this is all that a model folder keeps of it."""

    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    choices: Mapping[str, Any] = field(default_factory=dict)  # JSON values, such as what validation decided

    def part(self, name: str) -> "State":
        """The inverse of `of_parts`."""
        prefix = f"{name}."
        arrays = {key.removeprefix(prefix): a for key, a in self.arrays.items() if key.startswith(prefix)}
        return State(arrays, self.choices[name])

    @staticmethod
    def of_parts(**parts: "State") -> "State":
        arrays = {f"{name}.{key}": a for name, part in parts.items() for key, a in part.arrays.items()}
        return State(arrays, {name: part.choices for name, part in parts.items()})


class Model(ABC):
    """A fitted model: arrays, and how they score a query. `asrep.fitting` makes one.

    It works in indices, never changes once made, and may score from several threads.
    """

    config_type: ClassVar[type[Config]] = Config
    uses_content: ClassVar[bool] = False  # whether it reads `Items.content`
    learns_repeats: ClassVar[bool] = False  # whether it learns how far to favour or avoid a user's own items

    config: Config
    item_count: int
    record: tuple[Epoch, ...] = ()  # the epochs of the call that made it; empty once restored
    notes: tuple[str, ...] = ()  # sentences for the user on what validation decided; empty once restored

    @abstractmethod
    def predict(self, query: Query) -> Prediction:
        """See `Scorer.predict`."""

    @abstractmethod
    def refreshed(self, data: Dataset, fresh: Bools | None) -> Self:
        """With counts and trend taken from `data`, its new items made listable, and nothing trained.

        Old items keep their indices. `fresh` marks the events of `data.histories` that the model has not
        counted yet. None counts everything again, as is needed once events have been removed.
        """

    @property
    def has_content(self) -> bool:
        """Whether it has learned from the catalogue's content."""
        return False

    def priors(self, histories: Histories) -> Histories | None:
        """The items generated ahead of each history, oldest first; None if the model generates none."""
        return None

    def item_vectors(self) -> Floats | None:
        """[items, dim] embeddings, close in angle for similar items; None if the model has none."""
        return None

    @abstractmethod
    def state(self) -> State:
        """All that `restore` needs besides the config and the data."""

    @classmethod
    @abstractmethod
    def restore(cls, state: State, config: Any, data: Dataset) -> Self:
        """The model that gave `state`. `data` is what it was last fitted on or refreshed from."""
