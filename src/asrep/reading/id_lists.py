"""Files that list ids: the items that may and may not be recommended, or the users to recommend for."""

import re
from collections.abc import Sequence
from pathlib import Path

from asrep.errors import InputError
from asrep.reading.sources import column_names
from asrep.reading.sources.column_names import ITEM, USER, NameTiers, find_one, match_names, name_tiers
from asrep.reading.sources.opening import open_tables
from asrep.reading.sources.table import (
    EmptyFileError,
    ReadOptions,
    Session,
    Table,
    listed,
    open_session,
    reading,
    shown,
    trimmed,
)

# In a table of items, plain "id" is the item's, and surer than its name.
_KEY = (*ITEM[:2], *name_tiers("id ids items skus code"), *ITEM[2:])
_USER_KEY = (USER[0], *name_tiers("id ids users customers"), *USER[1:])


def names_item(row: Sequence[str], preferred: str | None = None) -> int:
    """The item's column alone marks the header of a table of items."""
    return 2 if match_names(row, id_names(preferred)) else 0


def item_column(table: Table, preferred: str | None = None) -> str:
    """The column of ids in a table of items. `preferred` is what the log calls it."""
    return _id_column(table, id_names(preferred), "item")


def _id_column(table: Table, usual: NameTiers, what: str) -> str:
    names, fix = list(table.columns), f"Name the column of ids '{what}', and give the others other names."
    if len(names) == 1 or not table.headed:
        return names[0]
    if found := find_one(table, usual, what, fix):
        return found
    raise InputError(
        f"No column of {table.name} has a usual name for the {what}, among {listed(names)}. {fix}"
    )


def id_names(preferred: str | None) -> NameTiers:
    """The usual names of the ids in a table of items, surest first."""
    return (*name_tiers(column_names.normalised(preferred or "")), *_KEY)


def read_ids(path: str | Path) -> list[str]:
    """The distinct ids of a file with one a line, or of a table's item column. An empty file has none."""
    return _distinct(path, _KEY, "item")


def read_user_ids(path: str | Path) -> list[str]:
    """As `read_ids`, for users."""
    return _distinct(path, _USER_KEY, "user")


def _distinct(path: str | Path, usual: NameTiers, what: str) -> list[str]:
    options = ReadOptions(named=lambda row: 2 * bool(match_names(row, usual)))
    with open_session() as session:
        try:
            tables = list(open_tables(session, path, options))
        except EmptyFileError:
            return []
        columns = (ids_in(session, table, _id_column(table, usual, what)) for table in tables)
        return list(dict.fromkeys(name for ids in columns for name in ids))


def ids_in(session: Session, table: Table, column: str) -> list[str]:
    """The ids in a column, in their order."""
    cells = table.columns[column]
    if column in table.nested:  # as in {"items": ["a", "b"]}
        cells = f"unnest({cells}::VARCHAR[])"
    with reading(table.name):
        rows = session.rows(f"SELECT {trimmed('cell')} FROM (SELECT {cells} AS cell FROM {table.source})")
    # To take the first column on trust could leave sold-out items on offer.
    if not table.headed and sum(map(bool, session.sample(table).values())) > 1:
        raise InputError(
            f"{table.name} has several columns. Put one id on each line, or give their column a header."
        )
    if rows and not any(item for (item,) in rows) and len(table.columns) > 1:
        raise InputError(f"{table.name} has rows, but its column {shown(column)} is empty.")
    # A spreadsheet quotes a cell that holds a comma, even in a single column.
    return [
        re.sub(r'^"(.*)"$', lambda cell: cell[1].replace('""', '"').strip(), item) for (item,) in rows if item
    ]
