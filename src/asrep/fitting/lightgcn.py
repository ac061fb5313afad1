"""Fitting `lightgcn`: the embeddings are averaged over the graph of users and items in every step."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from asrep.fitting.factors import FactorsFitter, Tables
from asrep.fitting.task import Task
from asrep.models.factors import LightGCN, LightGCNConfig
from asrep.nn.tensors import to_tensor
from asrep.runtime.run import Run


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
        self._neighbours = to_tensor(both.indices, run.device)
        self._starts = to_tensor(both.indptr[:-1], run.device)
        self._weights, self._layers = to_tensor(both.data, run.device), config.layers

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


class LightGCNFitter(FactorsFitter):
    kind = LightGCN

    def _tables(self, task: Task, config: LightGCNConfig, run: Run) -> Tables:
        return _Graph(task, config, run)
