"""Progress bars, notes and the standing of the whole job, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # importing Rich takes a tenth of the time to a program's first answer
    from rich.console import Console


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that an id or a title cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    """Print a note, a warning or an error. It may quote the user's data."""
    _console().print("\n".join(map(printable, text.split("\n"))))


@contextmanager
def muted(quiet: bool) -> Iterator[None]:
    before, _console().quiet = _console().quiet, quiet
    try:
        yield
    finally:
        _console().quiet = before


@contextmanager
def bar(label: str, total: int, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. Only a terminal gets one, and it leaves no trace."""
    if not (shown and _console().is_terminal):
        yield lambda _: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_console(), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        yield lambda steps: progress.advance(task, steps)


@dataclass
class _Span:
    """A stretch of the job, as shares of the whole."""

    start: float
    size: float
    used: float = 0.0  # the share of it that finished parts have taken


@dataclass
class _Job:
    started: float
    spans: list[_Span]
    done: float = 0.0


_job: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextmanager
def job() -> Iterator[None]:
    """Work whose parts say, through `part` and `standing`, how far the whole has come."""
    token = _job.set(_Job(time.monotonic(), [_Span(0.0, 1.0)]))
    try:
        yield
    finally:
        _job.reset(token)


@contextmanager
def part(share: float) -> Iterator[None]:
    """The next stretch of the enclosing part, which is expected to take this share of it."""
    if (current := _job.get()) is None:
        yield
        return
    outer = current.spans[-1]
    current.spans.append(_Span(outer.start + outer.size * outer.used, outer.size * share))
    try:
        yield
    finally:
        current.spans.pop()
        outer.used = min(outer.used + share, 1.0)


def standing(share: float | None = None) -> str:
    """Words on the whole job to end a line with, once this share of the present part is done."""
    if (current := _job.get()) is None:
        return ""
    span = current.spans[-1]
    done = current.done = max(current.done, span.start + span.size * (span.used if share is None else share))
    if done < 0.02:
        return ""
    left = (time.monotonic() - current.started) * (1 - done) / done
    wait = f"{max(5 * round(left / 5), 5)} s" if left < 90 else f"{left / 60:.0f} min"
    return f" [{min(done, 0.99):.0%} of the job, about {wait} left]"
