"""Progress bars and notes, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    _console.print(text)


@contextmanager
def muted(quiet: bool) -> Iterator[None]:
    before, _console.quiet = _console.quiet, quiet
    try:
        yield
    finally:
        _console.quiet = before


@contextmanager
def bar(label: str, total: int, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. Only a terminal gets one, and it leaves no trace."""
    if not (shown and _console.is_terminal):
        yield lambda _: None
        return
    columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        yield lambda steps: progress.advance(task, steps)
