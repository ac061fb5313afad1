"""The paper's ItemCor variant (section 4.2): priors are neighbours by LightGCN, and weights are fresh."""

from collections.abc import Callable

import numpy as np
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from asrep.data.histories import Histories, Ints
from asrep.models.base import Model
from asrep.models.factors import summed
from asrep.models.lightgcn import LightGCN, LightGCNConfig
from asrep.models.priors import PriorsConfig, oldest_first
from asrep.models.retrain import Retrain
from asrep.scoring.query import Query
from asrep.scoring.ranking import top_k


class ItemCorConfig(PriorsConfig):
    graph: LightGCNConfig = Field(LightGCNConfig(), description="Settings of the LightGCN behind the priors.")


class _NearOldest:
    """Scores items by their cosine to the oldest basket of a history."""

    def __init__(self, vectors: Tensor) -> None:
        self._vectors, self.item_count = vectors, len(vectors)

    def score(self, query: Query) -> Tensor:
        h = query.histories
        oldest = h.keep(h.baskets == h.baskets[h.offsets[h.owners]])
        return summed(self._vectors, oldest) @ self._vectors.T


class ItemCor(Retrain):
    config_type = ItemCorConfig
    generator_type = LightGCN

    @classmethod
    def _generator_config(cls, config: ItemCorConfig) -> LightGCNConfig:
        if config.early_stopping:
            return config.graph
        return config.graph.model_copy(update={"early_stopping": False, "epochs": config.epochs})

    @staticmethod
    def _generate(
        generator: Model, histories: Histories, counts: Ints, advance: Callable[[int], None]
    ) -> Histories:
        assert isinstance(generator, LightGCN)
        near = _NearOldest(functional.normalize(generator.item_vectors()))
        rows = np.flatnonzero(counts)
        nearest = top_k(near, Query.of(histories.take(rows)), int(counts.max(initial=0)), repeats=False).items
        found = np.full((len(histories), nearest.shape[1]), -1)
        found[rows] = np.where(np.arange(nearest.shape[1]) < counts[rows, None], nearest, -1)
        advance(int(counts.sum()))
        return oldest_first(found)
