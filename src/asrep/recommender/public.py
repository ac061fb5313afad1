"""The trained model that `asrep.train` and `asrep.load` return."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from asrep.recommender.answers import Priors, Recommendations
from asrep.recommender.engine import Engine
from asrep.recommender.requests import Entry, Id, Time, id_of, request_of
from asrep.runtime.devices import pick_device
from asrep.store import folder


class Recommender:
    """Recommends in the log's own ids. It never changes, and several threads may use it at once.

    Get one from `asrep.train` or `asrep.load`; the constructor is internal.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __repr__(self) -> str:
        snapshot = self._engine.snapshot
        return f"Recommender({snapshot.name}, {len(snapshot.users)} users, {len(snapshot.items)} items)"

    @property
    def model_id(self) -> str:
        """A digest of the weights, histories and settings. Every answer carries it."""
        return self._engine.model_id

    def recommend(
        self,
        history: Iterable[Entry] = (),
        k: int = 10,
        *,
        user: Id | None = None,
        at: Time | None = None,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] | None = None,
        repeats: bool | None = None,
    ) -> Recommendations:
        """The `k` best next items, or all that are eligible if those are fewer.

        Args:
            history: Oldest first. An entry is an id, `(id, time)` or `{"item": id, "time": time}`, and
                equal times make a basket. Unknown items are skipped and reported.
            user: A user of the log, whose stored history comes before `history`. With no history from
                either, the answer is what is trending, marked "fallback".
            at: The time of the request; later events are ignored. By default the end of the log, or the
                history's newest event if that is later. A time is a datetime, ISO 8601 text, or Unix
                seconds or milliseconds, in UTC unless it says otherwise.
            allow: Only these items may be listed.
            deny: These items may not be listed.
            repeats: Whether items of the history may be listed. By default, as in training.
        """
        request = request_of(history, user=user, k=k, at=at, allow=allow, deny=deny, repeats=repeats)
        return self._engine.recommend([request])[0]

    def similar(
        self, item: Id, k: int = 10, *, allow: Iterable[Id] | None = None, deny: Iterable[Id] | None = None
    ) -> Recommendations:
        """The items whose embeddings are nearest to that of `item`.

        A model without embeddings gives what it recommends after `item`. An unknown item gets the fallback.
        """
        return self._engine.similar(request_of([id_of(item)], k=k, allow=allow, deny=deny))

    def priors(self, history: Iterable[Entry]) -> Priors:
        """The items that the model generates ahead of a history. InputError if it never generates any."""
        return self._engine.priors(request_of(history))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model folder, atomically. A model already there is kept as the previous one."""
        folder.save(Path(path), self._engine.snapshot)


def load(path: str | PathLike[str], *, device: str = "auto") -> Recommender:
    """Open a model folder. `device` is auto, cpu, cuda or cuda:N, whichever the model was trained on."""
    return Recommender(Engine(*folder.load(Path(path)), pick_device(device)))
