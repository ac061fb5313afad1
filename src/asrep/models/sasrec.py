"""`sasrec` and `bert4rec`: a transformer over the history, whose output is compared with item embeddings."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Floats
from asrep.models.base import Model, State
from asrep.models.settings import Config, NetworkConfig, default
from asrep.scoring.encoder import Architecture, Encoder
from asrep.scoring.prediction import Prediction
from asrep.scoring.query import Query


def architecture_of(config: NetworkConfig, **options: Any) -> Architecture:
    """The sizes that the settings give, with the other fields of `Architecture` from `options`."""
    sizes = config.model_dump(include={"dim", "layers", "heads", "max_length", "paper_layers"})
    return Architecture(**(sizes | options))


class SASRec(Model):
    """SASRec (Kang and McAuley, 2018): a causal transformer that predicts the next item."""

    config_type: ClassVar[type[Config]] = NetworkConfig
    config: NetworkConfig
    bidirectional: ClassVar[bool] = False

    def __init__(self, config: NetworkConfig, encoder: Encoder, epochs: int) -> None:
        self.config, self.encoder, self.epochs, self.item_count = config, encoder, epochs, encoder.item_count

    def refreshed(self, data: Dataset, fresh: Bools | None) -> Self:
        """With the mean embedding for each new item, until an update trains its own."""
        new = np.tile(self.encoder.item_embeddings.mean(0), (data.item_count - self.item_count, 1))
        return type(self)(self.config, self.encoder.extended(new), self.epochs)

    def predict(self, query: Query) -> Prediction:
        return self.encoder.predict(query)

    def item_vectors(self) -> Floats:
        return self.encoder.item_embeddings

    def state(self) -> State:
        return State(self.encoder.weights, {"epochs": self.epochs})

    @classmethod
    def restore(cls, state: State, config: NetworkConfig, data: Dataset) -> Self:
        encoder = Encoder(architecture_of(config, bidirectional=cls.bidirectional), state.arrays)
        return cls(config, encoder, state.choices["epochs"])


class BERT4RecConfig(NetworkConfig):
    mask_rate: float = Field(0.5, gt=0, lt=1, description="Share of the baskets hidden in training.")
    dropout: float = default(NetworkConfig, "dropout", 0.2)
    # An epoch predicts only the hidden share, so it takes more of them.
    epochs: int = default(NetworkConfig, "epochs", 150)
    patience: int = default(NetworkConfig, "patience", 8)


class BERT4Rec(SASRec):
    """BERT4Rec (Sun et al., 2019): the same encoder, reading both ways and filling in masked items."""

    config_type = BERT4RecConfig
    bidirectional = True
