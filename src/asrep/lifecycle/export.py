"""A list for every stored user, a batch at a time."""

from collections.abc import Iterator

import numpy as np

from asrep.data.histories import Bools, Ints
from asrep.data.table_writer import Batch, Columns
from asrep.recommender.engine import Engine
from asrep.recommender.queries import stored_query
from asrep.runtime import workers
from asrep.runtime.progress import bar
from asrep.scoring.ranking import top_k

COLUMNS: Columns = {"user": str, "rank": int, "item": str, "score": float, "source": str}
_ROWS_PER_BATCH = 50_000


def exported_users(engine: Engine) -> Ints:
    """All but the forgotten ones, whose rows are empty."""
    events = engine.snapshot.events
    return np.flatnonzero(events.histories.lengths[: len(events.users)])


def lists_of(
    engine: Engine,
    users: Ints,
    k: int,
    *,
    allowed: Bools | None = None,
    repeats: bool | None = None,
    progress: bool = False,
) -> Iterator[Batch]:
    """Rows of `COLUMNS`, by user and then by rank."""
    snapshot = engine.snapshot
    repeats = snapshot.repeats if repeats is None else repeats
    k = min(k, len(snapshot.items))
    item_ids, user_ids = np.array(snapshot.items.ids, object), np.array(snapshot.users.ids, object)
    step = max(_ROWS_PER_BATCH // k, 1) * workers.count()

    def rows_of(batch: Ints) -> Batch:
        query = stored_query(snapshot, batch)
        items, scores = np.empty((len(batch), k), np.int64), np.empty((len(batch), k), np.float32)
        sources = np.empty(len(batch), object)
        for source, model, members in engine.sources(query):
            lists = top_k(
                model, query.take(members), k, repeats=repeats, allowed=allowed, retriever=engine.retriever
            )
            items[members], scores[members], sources[members] = lists.items, lists.scores, source
        rows, places = np.nonzero(items >= 0)
        return {
            "user": user_ids[batch[rows]],
            "rank": places + 1,
            "item": item_ids[items[rows, places]],
            "score": scores[rows, places],
            "source": sources[rows],
        }

    def shared(batch: Ints) -> list[Batch]:
        return workers.sharded(len(batch), lambda rows: rows_of(batch[rows]))

    with bar("Recommending", len(users), shown=progress) as advance:
        for start in range(0, len(users), step):
            yield from shared(users[start : start + step])
            advance(min(step, len(users) - start))
