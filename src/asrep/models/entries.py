"""Scores for a few items of each request. SciPy's matrices take longer to set up than a request takes."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from asrep.data.histories import Floats, Ints
from asrep.nn.packing import on


@dataclass(frozen=True, eq=False)
class Entries:
    places: Ints  # `request * item_count + item`, ascending and distinct
    values: Floats

    def add_to(self, scores: Tensor, factors: Floats) -> None:
        """Into [requests, items], times each request's factor."""
        values = self.values * factors[self.places // scores.shape[1]]
        scores.view(-1).index_add_(0, on(scores.device, self.places), on(scores.device, values))

    def at(self, places: Ints) -> Floats:
        found = np.searchsorted(self.places, places)
        return np.where(
            np.append(self.places, -1)[found] == places, np.append(self.values, np.float32(0))[found], 0
        )
