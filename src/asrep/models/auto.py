"""`auto`: a blend of signals, among them a transformer, the trend and the user's own items."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Literal, Self, TypeVar

from pydantic import Field

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Floats
from asrep.models.base import Model, State
from asrep.models.blend import Blend, Contexts, contexts_of
from asrep.models.content import ContentEncoder
from asrep.models.settings import NetworkConfig, default
from asrep.models.signals.base import Signal
from asrep.models.signals.network import Networks
from asrep.models.signals.registry import SIGNALS
from asrep.scoring.prediction import Prediction, Term
from asrep.scoring.query import Query

Data = TypeVar("Data", bound=Dataset)


class AutoConfig(NetworkConfig):
    effort: Literal["low", "default", "high"] = Field(
        "default", description="Low trains no network, and high averages several."
    )
    dim: int = default(NetworkConfig, "dim", 128)
    layers: int = default(NetworkConfig, "layers", 1)
    learning_rate: float = default(NetworkConfig, "learning_rate", 6e-3)
    weight_decay: float = default(NetworkConfig, "weight_decay", 0.5)
    epochs: int = default(NetworkConfig, "epochs", 30)
    patience: int = default(NetworkConfig, "patience", 2)


def with_features(data: Data, content: ContentEncoder | None) -> Data:
    """`data` as the signals read it: with content features in place of the items' raw vectors."""
    if content is None and data.items.content is None:
        return data
    return replace(data, items=replace(data.items, content=content.features(data.items) if content else None))


class Auto(Model):
    """Named signals, and the blend that weighs them."""

    config_type = AutoConfig
    config: AutoConfig
    uses_content = learns_repeats = True

    def __init__(
        self,
        config: AutoConfig,
        signals: Mapping[str, Signal],
        blend: Blend,
        content: ContentEncoder | None,
        data: Dataset,
    ) -> None:
        self.config, self.signals, self.blend, self.content = config, signals, blend, content
        self.ids, self.item_count, self.end = data.items.ids, data.item_count, data.end

    @property
    def networks(self) -> Networks | None:
        networks = self.signals.get(Networks.name)
        return networks if isinstance(networks, Networks) else None

    @property
    def has_content(self) -> bool:
        return self.content is not None

    def refreshed(self, data: Dataset, fresh: Bools | None) -> Self:
        featured = with_features(data, self.content)
        signals = {name: signal.refreshed(featured, fresh) for name, signal in self.signals.items()}
        return type(self)(self.config, signals, self.blend, self.content, data)

    def blended(self, blend: Blend) -> Self:
        """Under other weights, and with only the signals that those are for."""
        model = copy(self)
        model.blend, model.signals = blend, {name: self.signals[name] for name in blend.weights}
        return model

    def terms(self, query: Query) -> dict[str, Term]:
        """Each signal's features for these requests."""
        return {name: signal.term(query) for name, signal in self.signals.items()}

    def contexts(self, query: Query) -> Contexts:
        return contexts_of(query, self.end)

    def predict(self, query: Query) -> Prediction:
        return self.blend.predict(self.terms(query), self.contexts(query), self.item_count)

    def item_vectors(self) -> Floats | None:
        return self.networks.embeddings if self.networks else None

    def state(self) -> State:
        return State.of_parts(
            signals=State.of_parts(**{name: signal.state() for name, signal in self.signals.items()}),
            blend=self.blend.state(),
            content=self.content.state() if self.content else State(),
        )

    @classmethod
    def restore(cls, state: State, config: AutoConfig, data: Dataset) -> Self:
        blend = Blend.restore(state.part("blend"))
        stored, content = state.part("signals"), state.part("content")
        signals = {name: SIGNALS[name].restore(stored.part(name), data) for name in blend.weights}
        return cls(config, signals, blend, ContentEncoder.restore(content) if content.arrays else None, data)
