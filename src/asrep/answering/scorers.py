"""What answers each kind of question for one snapshot. Each part is built when it is first needed."""

from dataclasses import dataclass

import numpy as np

from asrep.data.histories import Floats, Ints
from asrep.kernels.dense import unit_rows
from asrep.models.audience import AudienceScorer
from asrep.models.together import Together
from asrep.runtime.caching import cached_property
from asrep.scoring.index import IndexRetriever
from asrep.scoring.prediction import DotProducts, Prediction, Retriever
from asrep.scoring.query import Query, Scorer
from asrep.snapshot import AUDIENCE, INDEX, TOGETHER, Snapshot

_RIVALS = 64


@dataclass(frozen=True, eq=False)
class _Cosines:
    """Scores each item by its cosine with the one item of a history."""

    directions: Floats  # [items, dim] of unit length

    @property
    def item_count(self) -> int:
        return len(self.directions)

    def predict(self, query: Query) -> Prediction:
        cosines = DotProducts(self.directions[query.histories.items], self.directions)
        return Prediction.of(len(query), self.item_count, similar=cosines)


class Scorers:
    """`device` is one that `pick_device` gave."""

    def __init__(self, snapshot: Snapshot, device: str) -> None:
        self._snapshot, self._device = snapshot, device

    @cached_property
    def similar(self) -> Scorer:
        """Cosines of the embeddings, or for a model without any, what it recommends after the item."""
        vectors = self._snapshot.model.item_vectors()
        return self._snapshot.model if vectors is None else _Cosines(unit_rows(vectors))

    @cached_property
    def together(self) -> Together:
        return Together(self._snapshot.model, self._snapshot.data, self._snapshot.parts.get(TOGETHER))

    @cached_property
    def audience(self) -> AudienceScorer:
        return AudienceScorer(self._snapshot.model, self._snapshot.data, self._snapshot.parts.get(AUDIENCE))

    @cached_property
    def rivals(self) -> Ints:
        """The items that reasons are measured against: a spread of those that people commonly have."""
        order = np.argsort(-self._snapshot.item_events, kind="stable")[: _RIVALS * 16]
        return order[:: len(order) // _RIVALS + 1]

    @cached_property
    def _retriever(self) -> Retriever | None:
        if self._device != "cpu":
            from asrep.scoring.gpu import GpuRetriever

            return GpuRetriever(self._device)
        if (index := self._snapshot.parts.get(INDEX)) is None:
            return None
        counts = self._snapshot.fallback.counts.latest[1:]
        return IndexRetriever(index.arrays["bytes"], index.choices["scales"], index.choices["items"], counts)

    def retriever(self, *, exact: bool) -> Retriever | None:
        """None where the whole catalogue is scored on the CPU."""
        return None if exact and self._device == "cpu" else self._retriever
