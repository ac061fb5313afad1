"""A trained network as a scorer."""

import numpy as np
import torch
from torch import Tensor

from asrep.data.histories import Histories
from asrep.nn import ops
from asrep.nn.network import Network
from asrep.nn.packing import MASK, Packed, newest, on
from asrep.scoring.query import Query


class Predictor:
    """Scores the item that follows a history. Make a new one after the network's weights change."""

    def __init__(self, network: Network) -> None:
        self.network = network
        with torch.no_grad():
            self.vectors: Tensor = network.items().detach()
        self.item_count = len(self.vectors)
        self.columns = self.vectors.T.contiguous()

    @torch.no_grad()
    def states(self, histories: Histories) -> Tensor:
        """[H, D] for histories that are not empty."""
        shape, device = self.network.shape, self.vectors.device
        if shape.bidirectional:
            ones = np.ones(len(histories), np.int64)
            histories = histories.followed_by(Histories.of_items(MASK * ones, ones))
        histories = newest(histories, shape.max_length)
        packed = Packed(histories, histories.ages == 0, not shape.bidirectional, device)
        inputs = self.vectors.index_select(0, on(device, np.maximum(histories.items, 0)))
        states: Tensor = self.network(inputs, packed)
        return states

    def score(self, query: Query) -> Tensor:
        histories = query.histories if query.priors is None else query.priors.followed_by(query.histories)
        return ops.product(self.states(histories), self.columns)
