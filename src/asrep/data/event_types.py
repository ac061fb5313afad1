"""Event types by name, and the ones that a model is to predict."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from asrep.data.events import Events
from asrep.errors import InputError


def type_code(types: Sequence[str], name: str) -> int:
    """The value in the column "types" for a name in any case, or 0 if the log has no such type."""
    wanted = name.strip().casefold()
    return next((code for code, known in enumerate(types, 1) if known.casefold() == wanted), 0)


def with_targets(events: Events, names: str | Iterable[str] | None) -> Events:
    """The same events, of which only those of the named types are to be predicted."""
    wanted = [names] if isinstance(names, str) else [str(name) for name in names or ()]
    if not wanted:
        return events
    if not events.types:
        raise InputError(
            f"--target needs event types, and {events.name} has none. Name them with --type-col."
        )
    for name in wanted:
        if not type_code(events.types, name):
            raise InputError(f"No event has the type {name!r}. Types: {', '.join(map(repr, events.types))}.")
    codes = tuple(sorted({type_code(events.types, name) for name in wanted}))
    whole = events.unfiltered and replace(events.unfiltered, target_types=codes)
    return replace(events, target_types=codes, unfiltered=whole)
