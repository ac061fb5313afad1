"""What the user bought most often. Trending items break ties and fill the list."""

import numpy as np
import torch
from torch import Tensor

from asrep.models.trending import Trending
from asrep.nn.packing import on
from asrep.scoring.query import Query

_ABOVE_TRENDING = 100.0  # a trending score is a logarithm, and far below this


class BuyAgain(Trending):
    def score(self, query: Query) -> Tensor:
        scores, histories = super().score(query), query.histories
        pairs, counts = np.unique(histories.owners * self.item_count + histories.items, return_counts=True)
        owners = pairs // self.item_count
        places = on(scores.device, pairs)
        order = np.lexsort((scores.view(-1)[places].cpu().numpy(), counts, owners))
        standing = np.empty(len(pairs), np.float32)
        standing[order] = np.arange(len(pairs)) - np.searchsorted(owners, owners)
        scores.view(-1)[places] = torch.as_tensor(_ABOVE_TRENDING + standing, device=scores.device)
        return scores
