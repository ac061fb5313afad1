"""Logs, models and lists as the commands show them."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Column, Table

from asrep.answering.answers import Audience, Priors, Recommendations
from asrep.data.events import Events
from asrep.runtime.progress import printable, say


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


def print_json(answer: Recommendations | Priors | Audience) -> None:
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


def print_list(answer: Recommendations) -> None:
    rows = [
        (
            str(rank),
            entry.item,
            entry.title or "",
            f"{entry.score:.4f}",
            entry.source,
            entry.reason or "",
            ", ".join(entry.because),
        )
        for rank, entry in enumerate(answer.items, 1)
    ]
    print_table(
        ("rank", "item", "title", "score", "source", "reason", "because"), rows, numeric=("rank", "score")
    )
