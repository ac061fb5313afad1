"""LightGCN (He et al., 2020): embeddings averaged over the graph of users and items. It ignores order."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from asrep.models.factors import Factors, FactorsConfig, Tables
from asrep.nn.packing import on
from asrep.runtime.run import Run
from asrep.training.settings import default
from asrep.training.task import Task


class LightGCNConfig(FactorsConfig):
    layers: int = Field(3, ge=1, le=64, description="Rounds of averaging over neighbours.")
    l2: float = default(FactorsConfig, "l2", 1e-4)
    learning_rate: float = default(FactorsConfig, "learning_rate", 1e-2)
    # Every step walks the whole graph, so steps are few and large.
    batch_size: int = default(FactorsConfig, "batch_size", 2048)
    epochs: int = default(FactorsConfig, "epochs", 100)
    patience: int = default(FactorsConfig, "patience", 8)


class _Smooth(Function):
    """The mean of the layers. The operator is symmetric, so it is its own gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, graph: "_Graph") -> Tensor:
        ctx.graph = graph
        return graph.smooth(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.graph.smooth(grad.contiguous()), None


class _Graph(Tables):
    def __init__(self, task: Task, config: LightGCNConfig, run: Run) -> None:
        super().__init__(task, config.dim, run, sparse=False)
        h = task.histories.distinct()
        weights = (h.lengths[h.owners] * np.bincount(h.items)[h.items]) ** -0.5
        edges = sparse.csr_array((weights.astype(np.float32), h.items, h.offsets), (len(h), task.item_count))
        both = sparse.block_array([[None, edges], [edges.T, None]], format="csr")
        self._neighbours, self._starts = on(run.device, both.indices), on(run.device, both.indptr[:-1])
        self._weights, self._layers = on(run.device, both.data), config.layers

    def smooth(self, x: Tensor) -> Tensor:
        total = x.clone()
        for _ in range(self._layers):
            x = functional.embedding_bag(
                self._neighbours, x, self._starts, mode="sum", per_sample_weights=self._weights
            )
            total += x
        return total.div_(self._layers + 1)

    def forward(self, users: Tensor | None, items: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        embeddings = torch.cat([self.users.weight, self.items.weight])
        vectors = _Smooth.apply(embeddings, self)
        split = len(self.users.weight)
        if users is not None and items is not None:
            rows, split = torch.cat([users, items + split]), len(users)
            vectors, embeddings = vectors.index_select(0, rows), embeddings.index_select(0, rows)
        return vectors[:split], vectors[split:], embeddings[:split], embeddings[split:]


class LightGCN(Factors):
    config_type = LightGCNConfig

    @classmethod
    def _tables(cls, task: Task, config: LightGCNConfig, run: Run) -> Tables:
        return _Graph(task, config, run)
