"""Gives the model of a large catalogue its index."""

from dataclasses import replace

from asrep.models.base import State
from asrep.models.calibration import usual_requests
from asrep.scoring.index import build_index, embedded_terms
from asrep.snapshot import INDEX, Snapshot

INDEXED_FROM = 50_000  # items. Below this, scoring them all takes little longer; see docs/performance.md.
_UNINDEXED = 5_000  # new items that are scored exactly, before a refresh builds the index again


def with_index(snapshot: Snapshot, *, trained: bool) -> Snapshot:
    """With an index that fits its embeddings. `trained` says that those have changed."""
    count, old = snapshot.model.item_count, snapshot.parts.get(INDEX)
    if count < INDEXED_FROM or not (trained or (old and count - old.choices["items"] > _UNINDEXED)):
        return snapshot
    prediction = snapshot.model.predict(usual_requests(snapshot.data, 256))
    if not embedded_terms(prediction):
        return snapshot
    stored, scales = build_index(prediction)
    index = State({"bytes": stored}, {"scales": [list(each) for each in scales.items()], "items": count})
    return replace(snapshot, parts={**snapshot.parts, INDEX: index})
