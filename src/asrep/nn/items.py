"""Item embeddings, shared by the network's input and output."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from asrep.nn import ops


def normal_parameter(
    random: np.random.Generator, shape: tuple[int, ...], deviation: float = 0.02
) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(random.standard_normal(shape, np.float32)).mul_(deviation))


class EmbeddingTable(nn.Module):
    """An embedding table. With `sparse`, looking up rows gives a gradient for those rows alone."""

    def __init__(self, count: int, dim: int, random: np.random.Generator, *, sparse: bool) -> None:
        super().__init__()
        self.weight = normal_parameter(random, (count, dim))
        self.sparse = sparse

    def forward(self, rows: Tensor | None = None) -> Tensor:
        """The vectors of `rows`, which are distinct and ascend; or of all rows."""
        return self.weight if rows is None else functional.embedding(rows, self.weight, sparse=self.sparse)


def sparse_tables(module: nn.Module) -> list[nn.Parameter]:
    return [part.weight for part in module.modules() if isinstance(part, EmbeddingTable) and part.sparse]


class ItemEmbeddings(nn.Module):
    """An embedding of the item's id, plus a projection of its content where there is a catalogue."""

    features: Tensor | None

    def __init__(self, ids: EmbeddingTable, features: Tensor | None = None) -> None:
        super().__init__()
        self.ids = ids
        self.register_buffer("features", features)
        if features is not None:
            self.projection = nn.Parameter(torch.zeros(features.shape[1], ids.weight.shape[1]))

    def __len__(self) -> int:
        return len(self.ids.weight)

    def forward(self, rows: Tensor | None = None) -> Tensor:
        vectors: Tensor = self.ids(rows)
        if self.features is None:
            return vectors
        features = self.features if rows is None else self.features.index_select(0, rows)
        return ops.affine(vectors, features, self.projection)
