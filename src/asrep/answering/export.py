"""Many lists as the rows of a table, a batch at a time: for users, for given histories, or for every item."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from asrep.answering.engine import Engine
from asrep.answering.queries import stored_query
from asrep.answering.reasons import explained
from asrep.answering.requests import Request
from asrep.data.attributes import SEPARATOR
from asrep.data.event_types import type_code
from asrep.data.events import Events
from asrep.data.histories import NO_TIME, Bools, Histories, Ints
from asrep.runtime import workers
from asrep.runtime.caching import cached_property
from asrep.runtime.progress import bar
from asrep.scoring.query import Query, Scorer
from asrep.scoring.ranking import top_k

if TYPE_CHECKING:
    from asrep.writing import ColumnTypes, Rows

COLUMNS: "ColumnTypes" = {"user": str, "rank": int, "item": str, "score": float, "source": str}
GIVEN = "given"  # in place of "user", where each list is for an item
_ROWS_PER_BATCH = 50_000


@dataclass(frozen=True, eq=False)
class Subjects:
    """Whom or what the lists are for."""

    column: str
    ids: Sequence[str]
    query: Callable[[Ints], Query]  # for some places in `ids`
    scorer: Scorer | None = None  # in place of the model
    repeats: bool | None = None  # in place of the request's

    def __len__(self) -> int:
        return len(self.ids)


def exported_users(engine: Engine) -> Ints:
    """All but the forgotten ones, whose rows are empty."""
    events = engine.snapshot.events
    return np.flatnonzero(events.histories.lengths[: len(events.users)])


def stored_users(engine: Engine, ids: Sequence[str] | None = None) -> Subjects:
    """These users, or all of them. An unknown one gets the fallback."""
    users = engine.snapshot.users
    rows = exported_users(engine) if ids is None else users.find(ids)
    names = users.take(rows).ids if ids is None else ids
    return Subjects("user", names, lambda places: stored_query(engine.snapshot, rows[places]))


def given_histories(engine: Engine, events: Events) -> Subjects:
    """The users of a log, each with the history that it gives and no stored one."""
    snapshot = engine.snapshot
    h = events.histories.renumbered(snapshot.items.find(events.items.ids))
    codes = np.array([0, *(type_code(snapshot.events.types, name) for name in events.types)], np.uint8)
    times = h.times if snapshot.end != NO_TIME else np.full(len(h.times), NO_TIME)
    h = replace(h, times=times, optional={**h.optional, "types": codes[h.column("types")]})
    at = np.where(h.last_times > snapshot.end, h.last_times, NO_TIME)
    return Subjects(
        "user",
        events.users.ids,
        lambda rows: Query.after_returns(h.take(rows), at[rows], np.full(len(rows), -1)),
    )


def every_item(engine: Engine, *, together: bool) -> Subjects:
    """Each item, for what goes with it or else for what is like it."""

    def query(items: Ints) -> Query:
        given = Histories.of_items(items, np.ones(len(items), np.int64))
        return (
            engine.scorers.together.asking(Query.of(given.keep(items < 0)), given)
            if together
            else Query.of(given)
        )

    scorer = engine.scorers.together if together else engine.scorers.similar
    return Subjects(GIVEN, engine.snapshot.items.ids, query, scorer, repeats=False)


@dataclass(frozen=True, eq=False)
class Export:
    """One list for each subject, all under the settings and rules of `request`."""

    engine: Engine
    subjects: Subjects
    request: Request
    allowed: Bools | None = None
    titles: bool = False

    def __post_init__(self) -> None:
        self.engine.eligible(self.request), self.engine.columns.caps(self.request.rules)  # refuses bad rules

    @property
    def columns(self) -> "ColumnTypes":
        return columns_of(self.subjects.column, titles=self.titles, explain=self.request.explain)

    @cached_property
    def _ids(self) -> NDArray[np.object_]:
        return np.array(self.engine.snapshot.items.ids, object)

    def batches(self, *, progress: bool = False) -> Iterator["Rows"]:
        """Rows of `columns`, by subject and then by rank. Under torchrun, every worker must draw them all."""
        count = len(self.subjects)
        step = max(_ROWS_PER_BATCH // min(self.request.k, len(self._ids)), 1) * workers.count()
        with bar("Recommending", count, shown=progress) as advance:
            for start in range(0, count, step):
                size = min(step, count - start)
                yield from workers.sharded(size, lambda rows: self.rows(start + rows))  # noqa: B023
                advance(size)

    def rows(self, places: Ints) -> "Rows":
        """The rows of the subjects at these places."""
        engine, request, subjects = self.engine, self.request, self.subjects
        query, shape = subjects.query(places), (len(places), min(request.k, len(self._ids)))
        items, scores, sources = (
            np.empty(shape, np.int64),
            np.empty(shape, np.float32),
            np.empty(len(places), object),
        )
        reasons: dict[int, list[tuple[str, list[int]]]] = {}
        for source, scorer, members in engine.sources(query, subjects.scorer):
            lists = top_k(
                scorer,
                query.take(members),
                shape[1],
                repeats=engine.repeats(request) if subjects.repeats is None else subjects.repeats,
                allowed=engine.eligible(request, self.allowed),
                caps=engine.columns.caps(request.rules),
                retriever=engine.scorers.retriever(exact=request.exact),
            )
            items[members], scores[members], sources[members] = lists.items, lists.scores, source
            for row in members.tolist() if request.explain else ():
                own = query.take(np.array([row]))
                reasons[row] = explained(scorer, own, items[row][items[row] >= 0], engine.scorers.rivals)
        rows, ranks = np.nonzero(items >= 0)
        listed, why = items[rows, ranks], [each for row in sorted(reasons) for each in reasons[row]]
        batch = {
            subjects.column: np.array([subjects.ids[place] for place in places.tolist()], object)[rows],
            "rank": ranks + 1,
            "item": self._ids[listed],
            "score": scores[rows, ranks],
            "source": sources[rows],
            "title": np.array(
                [engine.snapshot.titles[item] for item in listed.tolist()] if self.titles else [], object
            ),
            "reason": np.array([reason for reason, _ in why], object),
            "because": np.array([SEPARATOR.join(self._ids[because]) for _, because in why], object),
        }
        return {name: batch[name] for name in self.columns}


def columns_of(subject: str, *, titles: bool, explain: bool) -> "ColumnTypes":
    """`COLUMNS` under the subject's name, and then those that were asked for."""
    more = [*["title"] * titles, *["reason", "because"] * explain]
    return {subject if name == "user" else name: kind for name, kind in COLUMNS.items()} | dict.fromkeys(
        more, str
    )
