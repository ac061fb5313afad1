"""`asrep inspect`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from asrep.cli.options import JsonOption, LogArgument
from asrep.cli.reading import reads_log
from asrep.errors import InputError
from asrep.runtime.progress import say

if TYPE_CHECKING:
    from asrep.data.summary import Summary

_BAR = 30


@reads_log
def inspect(log: LogArgument, reading: dict[str, Any], as_json: JsonOption = False) -> None:
    """Show how a log is understood: its columns, counts, time span and dropped rows."""
    from asrep.data.reading import read_events
    from asrep.data.summary import require_learnable, summarise

    events = read_events(log, **reading)
    summary = summarise(events)
    if as_json:
        print(json.dumps(asdict(summary)))
    else:
        print("\n".join(_lines(summary)))
    for note in events.notes:
        say(note)
    try:
        require_learnable(events)
    except InputError as error:
        say(f"Warning: {error}")


def _lines(summary: "Summary") -> list[str]:
    again = "may be" if summary.repeats else "are not"
    guests = f", and {summary.guest_orders:,} guests' orders" if summary.guest_orders else ""
    span = f"{summary.first} to {summary.last}" if summary.first else "none: the order of the rows is used"
    facts = [
        *((f"--{option.replace('_', '-')}", repr(value)) for option, value in summary.reading.items()),
        ("Events", f"{summary.events:,} in {summary.baskets:,} baskets"),
        ("Users", f"{summary.users:,}{guests}"),
        ("Items", f"{summary.items:,}"),
        ("Times", span),
        ("Equal times", f"{summary.equal_times:.1%} of events share their time with another of their user's"),
        ("Repeat rate", f"{summary.repeat_rate:.1%}, so by default a user's own items {again} recommended"),
        ("Dropped rows", "; ".join(f"{why}: {rows:,}" for why, rows in summary.dropped.items()) or "none"),
        ("Events a user", f"median {summary.median_length:g}, longest {summary.longest:,}"),
    ]
    most = max(1, *summary.lengths.values())
    for label, users in summary.lengths.items():
        bar = "#" * round(_BAR * users / most)
        facts.append(
            (f"  {label}", f"{users:>{len(f'{most:,}')},} {users / max(1, summary.users):4.0%} {bar}")
        )
    return [f"{label:<15}{value}".rstrip() for label, value in facts]
