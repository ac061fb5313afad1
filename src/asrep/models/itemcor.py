"""The paper's ItemCor variant (section 4.2): priors are neighbours by LightGCN, and weights are fresh."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from asrep.data.histories import Floats, Histories, Ints
from asrep.kernels.dense import unit_rows
from asrep.models.asrep import Retrain
from asrep.models.base import Model
from asrep.models.factors import LightGCN, LightGCNConfig, summed
from asrep.models.priors import PriorsConfig, oldest_first
from asrep.scoring.prediction import DotProducts, Prediction
from asrep.scoring.query import Query
from asrep.scoring.ranking import top_k


class ItemCorConfig(PriorsConfig):
    graph: LightGCNConfig = Field(LightGCNConfig(), description="Settings of the LightGCN behind the priors.")


class _NearOldest:
    """Scores items by their cosine to the oldest basket of a history."""

    def __init__(self, vectors: Floats) -> None:
        self._vectors, self.item_count = vectors, len(vectors)

    def predict(self, query: Query) -> Prediction:
        h = query.histories
        oldest = h.keep(h.baskets == h.baskets[h.offsets[h.owners]])
        cosines = DotProducts(summed(self._vectors, oldest), self._vectors)
        return Prediction.of(len(query), self.item_count, network=cosines)


class ItemCor(Retrain):
    """A network trained on histories behind the items nearest to their oldest basket."""

    config_type = ItemCorConfig
    generator_type = LightGCN

    @classmethod
    def generator_config(cls, config: ItemCorConfig) -> LightGCNConfig:
        if config.early_stopping:
            return config.graph
        return config.graph.model_copy(update={"early_stopping": False, "epochs": config.epochs})

    @staticmethod
    def generate(
        generator: Model, histories: Histories, counts: Ints, advance: Callable[[int], None]
    ) -> Histories:
        assert isinstance(generator, LightGCN)
        near = _NearOldest(unit_rows(generator.item_vectors()))
        rows = np.flatnonzero(counts)
        nearest = top_k(near, Query.of(histories.take(rows)), int(counts.max(initial=0)), repeats=False).items
        found = np.full((len(histories), nearest.shape[1]), -1)
        found[rows] = np.where(np.arange(nearest.shape[1]) < counts[rows, None], nearest, -1)
        advance(int(counts.sum()))
        return oldest_first(found)
