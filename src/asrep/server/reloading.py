"""The model, the deny list and the shelves in use, which follow their files."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from asrep.answering.engine import Engine
from asrep.answering.requests import TOGETHER, request_of
from asrep.data.histories import NO_TIME, SECOND, Bools
from asrep.data.vocabulary import Vocabulary
from asrep.errors import AsrepError
from asrep.reading.id_lists import read_ids
from asrep.server.metrics import Metrics
from asrep.store import folder
from asrep.store.head import HEAD, VERSIONS, read_head

log = logging.getLogger(__name__)

_Stamp = tuple[int, int, int, int] | None
Value = TypeVar("Value")


def _stamp(path: Path) -> _Stamp:
    """Differs once a file has been written to, replaced or removed."""
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


class LiveModel:
    """`engine` is swapped whole, so a request that has taken it is not affected by a reload."""

    def __init__(self, path: Path, device: str, metrics: Metrics) -> None:
        self._path, self._device, self._metrics = path, device, metrics
        self._stamps = self._current_stamps()
        self._open()

    def refresh(self) -> None:
        """Load the folder if it has changed. Slow, so it runs on a thread of its own."""
        try:
            if (stamps := self._current_stamps()) != self._stamps:
                self._stamps = stamps
                self._open()
        except Exception as error:  # whatever is wrong with the new model, the old one must go on
            self._metrics.stale.labels("model").set(1)
            log.error("Still serving model %s. %s", self.engine.model_id, error)

    def _current_stamps(self) -> list[_Stamp]:
        # With the version's files, so that a folder caught halfway through a copy is tried again.
        paths = [self._path / HEAD]
        with suppress(AsrepError, OSError):
            paths += sorted((self._path / VERSIONS / read_head(self._path).current.name).iterdir())
        return [_stamp(path) for path in paths]

    def _open(self) -> None:
        engine = Engine(*folder.load(self._path), self._device)
        self._serve(engine)
        self._metrics.model.info({"id": engine.model_id, "name": engine.snapshot.name})
        self._metrics.stale.labels("model").set(0)
        log.info("Serving %s model %s.", engine.snapshot.name, engine.model_id)

    def _serve(self, engine: Engine) -> None:
        try_out(engine, [TOGETHER])
        self._switch_to(engine)

    def _switch_to(self, engine: Engine) -> None:
        self.engine, end = engine, engine.snapshot.end
        self._metrics.last_event.set(0 if end == NO_TIME else end / SECOND)


def try_out(engine: Engine, questions: Iterable[str]) -> None:
    """Shows that the model works, and builds its tables for these questions ahead of any real request."""
    first = engine.snapshot.items.ids[:1]
    engine.answer(
        [request_of(first), request_of(), *(request_of(question=each, items=first) for each in questions)]
    )


class WatchedFile(Generic[Value]):
    """What `read` last made of a file. Only at the start is a fault raised; later the last `value` stays."""

    def __init__(self, path: Path, read: Callable[[Path], Value], metrics: Metrics, name: str) -> None:
        self._path, self._read, self._name = path, read, name
        self._stamp, self._lock = _stamp(path), threading.Lock()
        self.value = read(path)
        self.fault: str | None = None  # why the file as it is now was refused
        metrics.stale.labels(name).set_function(lambda: self.fault is not None)

    @property
    def changed(self) -> bool:
        return _stamp(self._path) != self._stamp

    def refresh(self, *, anyway: bool = False) -> Value:
        """Read the file again if it has changed."""
        with self._lock:
            if (changed := self.changed) or anyway:
                self._stamp = _stamp(self._path)
                try:
                    self.value, self.fault = self._read(self._path), None
                except (AsrepError, OSError) as error:
                    if changed or str(error) != self.fault:
                        log.error("Still using the last %s file read. %s", self._name, error)
                    self.fault = str(error)
            return self.value


class DenyFile:
    """Looked at ahead of every batch, so that a change binds the very next request."""

    def __init__(self, path: Path, metrics: Metrics) -> None:
        self._metrics, self._lock = metrics, threading.Lock()
        self._file = WatchedFile(path, read_ids, metrics, "deny")
        self._ids = self._file.value
        self._mask: tuple[Vocabulary, Bools] | None = None  # with the items that it is over
        self._logged: tuple[int, int] | None = None

    def allowed(self, engine: Engine) -> Bools | None:
        with self._lock:
            return self._allowed(engine)

    def _allowed(self, engine: Engine) -> Bools | None:
        if (ids := self._file.refresh()) is not self._ids:
            self._ids, self._mask = ids, None
        if self._mask is None or self._mask[0] is not engine.snapshot.items:
            self._mask = engine.snapshot.items, ~engine.mask(self._ids)
            known = len(self._ids) - len(engine.unknown(self._ids))
            self._metrics.denied_items.set(known)
            if self._logged != (counts := (len(self._ids), known)):  # a journal brings a new snapshot often
                self._logged = counts
                log.info("Items in the deny file: %d. Known to the model: %d.", *counts)
        return self._mask[1]
