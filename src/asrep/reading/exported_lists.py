"""Reading lists from a table of user, rank and item: another recommender's, or an earlier export."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from asrep.data.histories import Histories
from asrep.data.vocabulary import Vocabulary
from asrep.errors import InputError
from asrep.reading.sources.column_names import ITEM, USER, NameTiers, find_one, match_names, name_tiers
from asrep.reading.sources.numbers import as_number
from asrep.reading.sources.opening import open_tables
from asrep.reading.sources.table import (
    EmptyFileError,
    ReadOptions,
    Session,
    Table,
    listed,
    literal,
    open_session,
    reading,
    shown,
    trimmed,
)

_RANK = name_tiers("rank ranking position pos", "place slot")
_SCORE = name_tiers("score prediction relevance")
_ESCAPED = literal(r"^'([=+@-])")  # as our CSV keeps a spreadsheet from running an id as a formula
_FIX = "The lists need a header, and a row for each user, rank and item."


@dataclass(frozen=True, eq=False)
class ExportedLists:
    """A list for each of `users`, best first, in the indices of `items`. No list has an item twice."""

    users: Vocabulary
    items: Vocabulary
    lists: Histories
    notes: tuple[str, ...]


def read_lists(source: object) -> ExportedLists:
    """From any file or data frame. Without a rank, a score gives the order, or else the rows do."""
    parts = _parts(source, USER)
    rows, notes = [row for part, _ in parts for row in part], [note for _, note in parts if note][:1]
    filled = [row for row in rows if row[0] and row[1]]
    if not filled:
        raise InputError(f"No row of the lists has both a user and an item. {_FIX}")
    if empty := len(rows) - len(filled):
        notes.append(f"Rows of the lists that have no user or no item: {empty:,}.")
    user_ids, item_ids, places = zip(*filled, strict=True)
    users, items = (Vocabulary(tuple(dict.fromkeys(ids))) for ids in (user_ids, item_ids))
    owners, numbers = users.find(user_ids), items.find(item_ids)
    order = np.lexsort((places, owners))
    owners, numbers, ranks = owners[order], numbers[order], np.array(places)[order]
    if not any(note for _, note in parts):
        for row in np.flatnonzero((np.diff(owners) == 0) & (np.diff(ranks) == 0) & (np.diff(numbers) != 0)):
            raise InputError(
                f"The lists give the user {shown(users.ids[owners[row]])} two items at rank {ranks[row]:g}. "
                "Pass one list a user, from one export."
            )
    lists = Histories.of_items(numbers, np.bincount(owners)).distinct()
    if repeated := len(numbers) - len(lists.items):
        notes.append(f"Rows that repeat an item of the same list, and are left out: {repeated:,}.")
    return ExportedLists(users, items, lists, tuple(notes))


def read_pairs(sources: Iterable[object], column: str) -> dict[str, list[str]]:
    """The items that these exports gave each user, or each subject of another `column`, in any order."""
    pairs = defaultdict[str, list[str]](list)
    for source in sources:
        with suppress(EmptyFileError):
            for rows, _ in _parts(source, USER if column == "user" else name_tiers(column)):
                for subject, item, _place in rows:
                    pairs[subject or ""].append(item or "")
    return pairs


def _parts(source: object, subject: NameTiers) -> list[tuple[list[tuple[str, str, float]], str]]:
    options = ReadOptions(named=lambda row: sum(bool(match_names(row, role)) for role in (subject, ITEM)))
    with open_session() as session:
        return [_rows(session, table, subject) for table in open_tables(session, source, options)]


def _rows(session: Session, table: Table, subject: NameTiers) -> tuple[list[tuple[str, str, float]], str]:
    """The user, item and place of each row; and a note, unless the table has ranks."""
    user, item = find_one(table, subject, "user", _FIX), find_one(table, ITEM, "item", _FIX)
    if not (user and item and table.headed) or item in table.nested:
        raise InputError(f"{table.name} has the columns {listed(list(table.columns))}. {_FIX}")
    rank = find_one(table, _RANK, "rank", _FIX)
    column = rank or find_one(table, _SCORE, "score", _FIX)
    place = "0.0::DOUBLE"
    if column:
        place = ("" if rank else "-") + as_number(trimmed(table.columns[column]), ".")
    cells = (trimmed(table.columns[name]) for name in (user, item))
    ids = ", ".join(f"regexp_replace({cell}, {_ESCAPED}, '\\1')" for cell in cells)
    with reading(table.name):
        rows = session.rows(f"SELECT {ids}, {place} FROM {table.source}")
    for owner, listed_item, value in rows:
        if owner and listed_item and (value is None or math.isnan(value)):
            raise InputError(
                f"In {table.name}, the {column} of an item of the user {shown(owner)} is no number."
            )
    by = f"by the column {shown(column)}, highest first" if column else "as their rows are"
    return rows, "" if rank else f"The lists have no rank, so they are ordered {by}."
