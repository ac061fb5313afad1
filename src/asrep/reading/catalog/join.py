"""Which column of a catalogue holds the log's items, and how well the two match."""

from collections.abc import Sequence

import numpy as np

from asrep.data.events import Events
from asrep.data.vocabulary import Vocabulary
from asrep.errors import InputError
from asrep.reading.catalog.columns import TITLE, last_word
from asrep.reading.id_lists import id_names, item_column
from asrep.reading.sources.column_names import lookup, normalised
from asrep.reading.sources.table import Session, Table, listed, reading, shown, trimmed

_LOW_SHARE = 0.5  # of the log's items
_MANY_MISSING = 0.1  # of its recent items
_RECENT = 0.1  # of its events
_MAX_CANDIDATES = 50
_ID_WORDS = {"id", "no", "nr", "number", "code", "key", "sku", "asin", "barcode", "handle", "slug"}


def items_name(log: Events | None) -> str | None:
    """What the log calls its column of items."""
    return str(log.reading.get("item_col", "")) if log else None


def best_key(session: Session, tables: Sequence[Table], log: Events | None) -> str:
    """The first table's column that holds most of the log's items. The surest name wins a tie."""
    first, preferred = tables[0], items_name(log)
    if log is None or not first.headed or len(first.columns) == 1:
        return item_column(first, preferred)
    groups = (*id_names(preferred), *TITLE[:2])
    named = [name for group in groups for name in first.columns if normalised(name) in group]
    named = list(dict.fromkeys(named + [name for name in first.columns if last_word(name) in _ID_WORDS]))
    counts = _matches(session, tables, named, log.items)
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    # Under a name that says nothing, a few matches may be chance: a stock of 12 is not the item 12.
    counts = _matches(session, tables, [name for name in first.columns if name not in named], log.items)
    if max(counts.values(), default=0) > _LOW_SHARE * len(log.items):
        return max(counts, key=counts.__getitem__)
    return named[0] if named else item_column(first, preferred)


def _matches(
    session: Session, tables: Sequence[Table], names: list[str], items: Vocabulary
) -> dict[str, int]:
    """How many of the `items` each column holds."""
    names = names[:_MAX_CANDIDATES]
    found: dict[str, set[str]] = {name: set() for name in names}
    known = session.register({"id": np.array(items.ids, object)})
    for table in tables:
        present = {name: same[0] for name in names if (same := lookup(list(table.columns), name))}
        if not present:
            continue
        cells = ", ".join(trimmed(table.columns[column]) for column in present.values())
        with reading(table.name):
            rows = session.rows(
                f"SELECT place, list(DISTINCT cell) FROM (SELECT unnest([{cells}]) AS cell, "
                f"unnest(range({len(present)})) AS place FROM {table.source}) "
                f"WHERE cell IN (SELECT id::VARCHAR FROM {known}) GROUP BY place"
            )
        for place, ids in rows:
            found[list(present)[place]].update(ids)
    return {name: len(ids) for name, ids in found.items()}


def match_notes(items: Vocabulary, key: str | None, log: Events) -> list[str]:
    """The share of the log's items that the catalogue's column `key` holds, and what to do if it is low.

    Raises:
        InputError: It holds none.
    """
    found = items.find(log.items.ids) >= 0
    fix = ""
    if key and normalised(key) == "parentasin" and normalised(items_name(log) or "") == "asin":
        fix = f" Amazon's metadata describes whole products: read the reviews with --item-col {key}."
    if not found.any():
        raise InputError(
            f"The catalogue has none of the log's items. Its ids are like {listed(items.ids[:3])}, "
            f"and the log's like {listed(log.items.ids[:3])}.{fix}"
        )
    subject = f"The catalogue's column {shown(key)}" if key else "The catalogue"
    note = f"{subject} has {found.sum():,} of the log's {len(found):,} items ({_percent(found.mean())})."
    if found.all():
        return [note]
    if found.mean() < _LOW_SHARE or fix:
        missing = log.items.take(np.flatnonzero(~found)[:3]).ids
        fix = fix or " Check that the two files write their ids in the same way."
        note = f"Warning: {note} It lacks ids such as {listed(missing)}.{fix}"

    times, recent = log.histories.times, log.histories.items
    if log.timed:
        recent = recent[times >= np.quantile(times, 1 - _RECENT, method="lower")]
    absent = ~found[np.unique(recent)]
    if not absent.any() or absent.mean() < _MANY_MISSING:
        return [note]
    return [
        note,
        f"{_percent(absent.mean())} of the items in the log's recent events are not in the catalogue. If "
        "they are no longer offered, --catalog-only keeps them out of every list.",
    ]


def _percent(share: float) -> str:
    """Never 100% or 0% by rounding."""
    return f"{share if share in (0, 1) else min(max(share, 0.01), 0.99):.0%}"
