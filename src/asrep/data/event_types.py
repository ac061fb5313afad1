"""Event types: how their names are matched, what usual names mean, and which types a model predicts."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

from asrep.data.events import Events
from asrep.errors import InputError

_PURCHASES = ("purchas", "transaction|buy|bought|sale|sold", "order", "paid|pay")  # surest first


def type_key(name: str) -> str:
    """What the spellings of one event type share.

    >>> type_key("Add to cart") == type_key("add_to_cart")
    True
    """
    text = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_]|(?<=[^\W\d])[-.]", "", text)


def type_code(types: Sequence[str], name: str) -> int:
    """The value in the column "types" for a name in any spelling, or 0 if the log has no such type."""
    # The same letters come first, since a model of format 2 may hold two spellings as two types.
    for key in (str.casefold, type_key):
        if (wanted := key(name.strip())) in (known := list(map(key, types))):
            return known.index(wanted) + 1
    return 0


def purchase_type(types: Sequence[str]) -> int:
    """The value in the column "types" whose name says that it is a purchase, or 0 if none does."""
    for words in _PURCHASES:
        found = [name for name in types if re.search(f"(?<![a-z])({words})", name.casefold())]
        if found := [name for name in found if not re.search("return|refund|cancel", name.casefold())]:
            return types.index(min(found, key=len)) + 1
    return 0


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
