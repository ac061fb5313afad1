"""Logs, models and lists as the commands show them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from asrep.answering.answers import Audience, Page, Priors, Recommendations
from asrep.data.events import Events
from asrep.runtime.progress import printable, say

if TYPE_CHECKING:
    from asrep.answering.engine import Engine


def say_log(events: Events) -> None:
    say(
        f"Read {len(events.histories.items):,} events of {len(events.users):,} users and "
        f"{len(events.items):,} items from {events.name}."
    )
    for reason, count in events.dropped.items():
        say(f"Dropped rows ({reason}): {count:,}")
    for note in events.notes:
        say(note)


def say_unknown(unknown: Sequence[str], what: str) -> None:
    if unknown:
        more = f" and {len(unknown) - 5:,} more" if len(unknown) > 5 else ""
        say(f"Warning: the model does not know {', '.join(map(repr, unknown[:5]))}{more}, {what}.")


def say_remarks(answer: Recommendations, skipped: str) -> None:
    """All that an answer has to say of its request. `skipped` is what became of unknown items."""
    say_unknown(answer.unknown, skipped)
    say_unknown(answer.unknown_types, "so those events were read without a type")
    for warning in answer.warnings:
        say(f"Warning: {warning}")


def warn_of_stranger(engine: "Engine", user: str | None) -> None:
    """Say so if a user was named who has no stored history."""
    if user is not None and engine.snapshot.users.find([user])[0] < 0:
        say(f"Warning: the model has no history for the user {user!r}.")


def print_json(answer: Recommendations | Page | Priors | Audience) -> None:
    print(json.dumps(asdict(answer)))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, numeric: Sequence[str] = ()) -> None:
    """Columns that are empty throughout are left out."""
    shown = [place for place in range(len(header)) if not rows or any(row[place] for row in rows)]
    columns = (
        Column(header[place], justify="right" if header[place] in numeric else "left", overflow="fold")
        for place in shown
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(row[place]) for place in shown))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # a pipe gets each row on one line
    console.print(table)


def print_list(answer: Recommendations, offset: int = 0) -> None:
    """`offset` is the number of places before its first item."""
    rows = []
    for rank, entry in enumerate(answer.items, offset + 1):
        cells = (
            f"{cell:.10g}" if isinstance(cell, float) else cell or ""
            for cell in (entry.fields or {}).values()
        )
        why = entry.source, entry.reason or "", ", ".join(entry.because)
        rows.append((str(rank), entry.item, entry.title or "", *cells, f"{entry.score:.4f}", *why))
    fields = map(printable, answer.items[0].fields or () if answer.items else ())
    header = "rank", "item", "title", *fields, "score", "source", "reason", "because"
    print_table(header, rows, numeric=("rank", "score"))
