"""Files that list items: what may and may not be recommended."""

import re
from collections.abc import Sequence
from pathlib import Path

from asrep.data.column_names import ITEM, NameTiers, find_one, match_names, name_tiers, normalised
from asrep.data.tables.sources import open_tables
from asrep.data.tables.table import (
    EmptyFileError,
    Form,
    Session,
    Table,
    listed,
    open_session,
    reading,
    shown,
    trimmed,
)
from asrep.errors import InputError

# In a table of items, plain "id" is the item's, and surer than its name.
_KEY = (*ITEM[:2], *name_tiers("id ids items skus code"), *ITEM[2:])


def names_item(row: Sequence[str], preferred: str | None = None) -> int:
    """The item's column alone marks the header of a table of items."""
    return 2 if match_names(row, id_names(preferred)) else 0


def item_column(table: Table, preferred: str | None = None) -> str:
    """The column of ids in a table of items. `preferred` is what the log calls it."""
    fix = "Name the column of ids 'item', and give the others other names."
    names = list(table.columns)
    if len(names) == 1 or not table.headed:
        return names[0]
    if found := find_one(table, id_names(preferred), "item", fix):
        return found
    raise InputError(f"No column of {table.name} has a usual name for the item, among {listed(names)}. {fix}")


def id_names(preferred: str | None) -> NameTiers:
    """The usual names of the ids in a table of items, surest first."""
    return (*name_tiers(normalised(preferred or "")), *_KEY)


def read_ids(path: str | Path) -> list[str]:
    """The distinct ids of a file with one a line, or of a table's item column. An empty file has none."""
    with open_session() as session:
        try:
            tables = list(open_tables(session, path, Form(named=names_item)))
        except EmptyFileError:
            return []
        return list(dict.fromkeys(item for table in tables for item in _ids(session, table)))


def _ids(session: Session, table: Table) -> list[str]:
    column = item_column(table)
    cells = table.columns[column]
    if column in table.nested:  # as in {"items": ["a", "b"]}
        cells = f"unnest({cells}::VARCHAR[])"
    with reading(table.name):
        rows = session.rows(f"SELECT {trimmed('cell')} FROM (SELECT {cells} AS cell FROM {table.source})")
    # To take the first column on trust could leave sold-out items on offer.
    if not table.headed and sum(map(bool, session.sample(table).values())) > 1:
        raise InputError(
            f"{table.name} has several columns. Put one id on each line, or head their column 'item'."
        )
    if rows and not any(item for (item,) in rows) and len(table.columns) > 1:
        raise InputError(f"{table.name} has rows, but its column {shown(column)} is empty.")
    # A spreadsheet quotes a cell that holds a comma, even in a single column.
    return [
        re.sub(r'^"(.*)"$', lambda cell: cell[1].replace('""', '"').strip(), item) for (item,) in rows if item
    ]
