"""The SASRec encoder (sections 2.2 and 2.3) over packed histories. Shapes are those of packing.py."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from asrep.nn import fused, ops
from asrep.nn.items import ItemVectors, drawn
from asrep.nn.ops import Noise
from asrep.nn.packing import GAP_COUNT, MASK, Packed, on


@dataclass(frozen=True, kw_only=True)
class Shape:
    dim: int
    layers: int
    heads: int
    max_length: int
    paper_layers: bool = False
    bidirectional: bool = False
    gaps: bool = False


class Norm(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))
        self.bias = nn.Parameter(torch.zeros(dim))

    def forward(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.weight, self.bias)


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, random: np.random.Generator) -> None:
        super().__init__()
        self.weight = drawn(random, (inputs, outputs), (3 * inputs) ** -0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return ops.affine(self.bias, x, self.weight)


class Layer(nn.Module):
    """Attention, then a feed-forward network, each normalised before and dropped out after."""

    def __init__(self, shape: Shape, random: np.random.Generator) -> None:
        super().__init__()
        dim, self.heads = shape.dim, shape.heads
        self.attention_norm, self.feed_norm = Norm(dim), Norm(dim)
        self.qkv, self.merge = Linear(dim, 3 * dim, random), Linear(dim, dim, random)
        self.feed_in, self.feed_out = Linear(dim, dim, random), Linear(dim, dim, random)

    def attend(self, x: Tensor, packed: Packed, noise: Noise | None, tokens: Tensor | None) -> Tensor:
        merged: Tensor = self.merge(_only(ops.attention(self.qkv(x), packed, self.heads, noise), tokens))
        return merged

    def forward(self, x: Tensor, packed: Packed, noise: Noise | None, tokens: Tensor | None) -> Tensor:
        if tokens is None and torch.is_grad_enabled() and fused.runs_layer(x):
            parts = self.attention_norm, self.qkv, self.merge, self.feed_norm, self.feed_in, self.feed_out
            weights: list[Tensor] = [each for part in parts for each in (part.weight, part.bias)]
            return ops.whole_layer(x, packed, self.heads, noise, weights)
        attended = self.attend(self.attention_norm(x), packed, noise, tokens)
        x = ops.dropout(attended, noise, residual=_only(x, tokens))
        hidden = ops.dropout(self.feed_in(self.feed_norm(x)), noise, relu=True)
        return ops.dropout(self.feed_out(hidden), noise, residual=x)


class PaperLayer(Layer):
    """As in the authors' code: normalised before and after each part, with dropout on attention alone."""

    def __init__(self, shape: Shape, random: np.random.Generator) -> None:
        super().__init__(shape, random)
        self.after_attention, self.after_feed = Norm(shape.dim), Norm(shape.dim)

    def forward(self, x: Tensor, packed: Packed, noise: Noise | None, tokens: Tensor | None) -> Tensor:
        x = self.attention_norm(x)
        x = self.feed_norm(self.after_attention(_only(x, tokens) + self.attend(x, packed, noise, tokens)))
        states: Tensor = self.after_feed(x + self.feed_out(self.feed_in(x).relu()))
        return states


def _only(x: Tensor, tokens: Tensor | None) -> Tensor:
    return x if tokens is None else x.index_select(0, tokens)


class Network(nn.Module):
    def __init__(self, shape: Shape, items: ItemVectors, random: np.random.Generator) -> None:
        super().__init__()
        self.shape, self.items = shape, items
        self.positions = drawn(random, (shape.max_length, shape.dim))
        self.gaps = drawn(random, (GAP_COUNT, shape.dim)) if shape.gaps else None
        self.mask = drawn(random, (shape.dim,)) if shape.bidirectional else None
        layer = PaperLayer if shape.paper_layers else Layer
        self.layers = nn.ModuleList(layer(shape, random) for _ in range(shape.layers))
        self.norm = Norm(shape.dim)

    def forward(self, vectors: Tensor, packed: Packed, noise: Noise | None = None) -> Tensor:
        """[T, D] item vectors -> [R, D], one state for each wanted basket."""
        histories, device = packed.histories, packed.device
        if self.mask is not None:
            vectors = torch.where(on(device, histories.items == MASK)[:, None], self.mask, vectors)
        # Equation 2. Positions count baskets from the newest, as in a sequence padded on the left.
        x = self.positions.index_select(0, on(device, histories.ages)).add(vectors, alpha=self.shape.dim**0.5)
        if self.gaps is not None:
            x = x + self.gaps.index_select(0, on(device, packed.gaps()))
        x = ops.dropout(x, noise)
        # Past the last attention, only the wanted tokens matter.
        wanted = None if packed.wanted.all() else on(device, np.flatnonzero(packed.wanted))
        for depth, layer in enumerate(self.layers, 1):
            x = layer(x, packed, noise, wanted if depth == self.shape.layers else None)
        states: Tensor = self.norm(packed.pooled(x))
        return states
