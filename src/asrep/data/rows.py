"""A log's rows as arrays, still in the order of its files."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from asrep.data.columns import Columns, Wanted, given_column, order_column, resolve
from asrep.data.histories import Bools, Ints
from asrep.data.tables.table import MAX_ID, Session, Table, reading, shown, trimmed
from asrep.data.times import Times, read_times
from asrep.data.vocabulary import Vocabulary
from asrep.data.where import Condition
from asrep.errors import InputError


@dataclass(frozen=True)
class Ids:
    numbers: Ints  # [rows] indices into the vocabulary; -1 where the cell is empty
    vocabulary: Vocabulary  # sorted as text

    def equal(self, text: str) -> Bools:
        ids = self.vocabulary.ids
        return np.asarray(self.numbers == (ids.index(text) if text in ids else len(ids)))


@dataclass(frozen=True)
class Rows:
    name: str
    columns: Columns
    users: Ids
    items: Ids
    orders: Ids | None
    times: Times | None
    headers: Bools  # the header again, as when files were joined end to end
    filtered: Bools  # what --where leaves out
    unused_order_column: str | None
    sequences: bool
    notes: tuple[str, ...]


def read_rows(
    session: Session, tables: Iterable[Table], wanted: Wanted, where: str | None, time_format: str | None
) -> Rows:
    """Each file is scanned once, into a table `log` of only the columns in use. The first names them."""
    tables = iter(tables)
    first = next(tables)
    columns = resolve(first, session.sample(first), wanted)
    condition = None if where is None else Condition(session, where, list(first.columns))
    count, notes = 0, list[str]()
    for count, table in enumerate(chain([first], tables), 1):
        select = _select(table, columns, condition)
        with reading(table.name):
            session.run(f"{'CREATE TABLE log AS' if count == 1 else 'INSERT INTO log'} {select}")
        notes += table.notes
    name = first.name if count == 1 else f"{first.name} and {count - 1} more"
    if not session.rows("FROM log LIMIT 1"):
        raise InputError(f"{name} has a header but no rows.")

    users, items = _number(session, "u", columns.user), _number(session, "i", columns.item)
    orders = _number(session, "o", columns.order) if columns.order else None
    headers = users.equal(columns.user) & items.equal(columns.item) & first.headed
    needed = ~headers & (items.numbers >= 0)

    def times_of(stored: str, label: str) -> Times:
        return read_times(session, "log", stored, label=label, needed=needed, time_format=time_format)

    filtered = np.zeros(len(needed), bool)
    if condition:
        filtered = needed & ~condition.evaluate("log", needed, lambda *column: times_of(*column).values)
    needed &= ~filtered & ((users.numbers >= 0) | (orders is not None))
    times = times_of("t", "+".join(columns.time)) if columns.time else None
    session.run("DROP TABLE log")

    if not first.headed and (wanted.user is None or wanted.item is None):
        time = f", and {columns.time[0]} the time" if columns.time else ""
        notes.append(
            f"There is no header: {columns.user} was read as the user, {columns.item} the item{time}."
        )
    unused = None if orders else order_column(first)
    return Rows(
        name, columns, users, items, orders, times, headers, filtered, unused, first.sequences, tuple(notes)
    )


def _select(table: Table, first: Columns, condition: Condition | None) -> str:
    """A later file has the same columns, though perhaps in another order or case."""
    columns = resolve(table, {}, first.as_wanted)
    texts = {"u": table.columns[columns.user], "i": table.columns[columns.item]}
    if columns.order:
        texts["o"] = table.columns[columns.order]
    if time := [table.columns[name] for name in columns.time]:
        texts["t"] = time[0] if len(time) == 1 else f"{time[0]} || ' ' || coalesce({time[1]}, '')"
    for place, name in enumerate(condition.columns if condition else []):
        texts[f"w{place}"] = table.columns[given_column(table, name, "--where")]
    return f"SELECT {', '.join(f'{sql} AS {name}' for name, sql in texts.items())} FROM {table.source}"


def _number(session: Session, stored: str, label: str) -> Ids:
    """Only the distinct cells are trimmed and sorted."""
    # Stored first, or DuckDB moves the trimming before DISTINCT, which doubles the time of the whole read.
    session.run(f"CREATE OR REPLACE TABLE cells AS SELECT DISTINCT {stored} AS cell FROM log")
    cells = f"SELECT cell, {trimmed('cell')} AS id FROM cells"
    session.run(f"CREATE OR REPLACE TABLE ids AS FROM ({cells}) WHERE id IS NOT NULL ORDER BY id")
    refuse_long_ids(session, "ids", label)
    (ids,) = session.arrays("SELECT id FROM ids")
    new = np.ones(len(ids), bool)  # cells that differ only in their spaces stand together
    new[1:] = ids[1:] != ids[:-1]
    places, found = session.arrays(
        f"SELECT log.rowid::UINTEGER AS place, ids.rowid::UINTEGER FROM log JOIN ids ON {stored} = cell"
    )
    numbers = np.full(session.rows("SELECT count(*) FROM log")[0][0], -1)
    numbers[places] = found if new.all() else (np.cumsum(new) - 1)[found]
    return Ids(numbers, Vocabulary(tuple(ids[new].tolist())))


def refuse_long_ids(session: Session, table: str, label: str) -> None:
    for (text,) in session.rows(f"SELECT id FROM {table} WHERE length(id) > {MAX_ID} LIMIT 1"):
        raise InputError(
            f"An id in the column {shown(label)} is over the limit of {MAX_ID:,} characters: {shown(text)}"
        )
