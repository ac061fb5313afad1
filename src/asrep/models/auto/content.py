"""A catalogue's vectors, whitened into features for the networks and for a signal of their own."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asrep.data.histories import Floats, Histories
from asrep.nn.packing import newest, on

_FEATURES = 192  # the most; a text model's weakest directions are noise
_ITEMS = 1 << 16  # enough to estimate a covariance from
_LENGTH = 2.0  # the longer the features, the sooner a network leans on them and not on ids
_FADE = 0.8  # a basket
_EVENTS = 50
_SCALE = 6.0  # brings a cosine to about the spread of the other signals


@dataclass(frozen=True, eq=False)
class Whitening:
    """Text vectors crowd into a few directions, in which all items look alike. This evens them out."""

    mean: Tensor
    matrix: Tensor

    @classmethod
    def of(cls, content: Floats | None) -> Self | None:
        """None unless the content tells some items apart."""
        if content is None:
            return None
        rows = np.flatnonzero(content.any(1))
        vectors = torch.from_numpy(content[rows[:: len(rows) // _ITEMS + 1]]).double()
        if len(vectors) < 2:
            return None
        mean = vectors.mean(0)
        _, spreads, directions = torch.linalg.svd(vectors - mean, full_matrices=False)
        # A direction that few items span would be blown up into their ids.
        count = min(int((spreads > 1e-4 * vectors.norm()).sum()), _FEATURES, max(len(vectors) // 4, 2))
        if not count:
            return None
        matrix = directions[:count].T / spreads[:count] * _LENGTH * (len(vectors) / count) ** 0.5
        return cls(mean.float(), matrix.float().contiguous())

    def features(self, content: Floats) -> Tensor:
        """[items, features] of about `_LENGTH`; zeros for an item without content."""
        features = (torch.from_numpy(content) @ self.matrix).sub_(self.mean @ self.matrix)
        return features.mul_(torch.from_numpy(content.any(1))[:, None])


class Likeness:
    """The cosine between an item's content and that of a history, in which older baskets fade."""

    def __init__(self, features: Tensor) -> None:
        self.features = features  # in half precision, as they are stored
        self._directions = functional.normalize(features.float())
        self.columns = self._directions.T.contiguous()

    def states(self, histories: Histories) -> Tensor:
        h, device = newest(histories, _EVENTS), self.columns.device
        weights = on(
            device, (_FADE**h.ages / np.sqrt(np.diff(h.basket_offsets)[h.baskets])).astype(np.float32)
        )
        items, starts = on(device, h.items), on(device, h.offsets[:-1])
        sums = functional.embedding_bag(
            items, self._directions, starts, mode="sum", per_sample_weights=weights
        )
        return _SCALE * functional.normalize(sums)
