"""A log's rows as arrays, still in the order of its files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from asrep.data.event_types import is_return
from asrep.data.histories import Bools, Floats
from asrep.errors import InputError
from asrep.reading.log.columns import ColumnOptions, LogColumns, resolve
from asrep.reading.log.details import MAX_TYPES, Types, read_quantities, read_titles, read_types
from asrep.reading.log.ids import PLACEHOLDER, Ids, join_visitors, name_visitors, number_ids
from asrep.reading.log.session import LogSession
from asrep.reading.log.where import WhereClause
from asrep.reading.sources.column_names import given_column, lookup
from asrep.reading.sources.table import Session, Table, listed, literal, reading, shown
from asrep.reading.sources.times import Times, read_times

FAR_OFF = "far-off time"
KEEP_ODD = "--keep-odd keeps them."
_RETURNS = ", and cancels the purchase before it. To count such rows as events, pass --quantity-col none."

# Years that nanoseconds cannot hold, such as 0001 and 9999; and the end of 9999 as a Unix time.
_YEAR = r"(000[1-9]|00[1-9]\d|0[1-9]\d\d|1[0-5]\d\d|16[0-6]\d|22[7-9]\d|2[3-9]\d\d|[3-9]\d{3})"
_OUT_OF_RANGE = (
    rf"^\s*({_YEAR}[-/.]\d\d?[-/.]\d|\d\d?[-/. ]\w+[-/. ]{_YEAR}\b|99991231(\d{{6}})?$"
    r"|(253402|-62135)\d{6}(\d{3})*$)"
)


@dataclass
class Tally:
    """Which rows are left, why the others were dropped, and what the user should be told."""

    kept: Bools  # [rows]
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def drop(self, reason: str, rows: Bools) -> int:
        """Drop those of `rows` that are left, and return their number."""
        if count := int(np.count_nonzero(self.kept & rows)):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.kept &= ~rows
        return count


@dataclass(frozen=True)
class Rows:
    """The columns in use, with an entry for every row. `tally` says which rows are left."""

    table: Table  # the first file's, under the name of them all
    columns: LogColumns
    users: Ids
    items: Ids
    orders: Ids | None
    times: Times | None
    types: Types | None
    quantities: Floats | None  # negative for a return
    titles: dict[int, str]  # by the item's number
    placeholder_users: dict[int, str]  # their rows count as having no user
    tally: Tally


def read_rows(
    session: LogSession,
    tables: Iterable[Table],
    wanted: ColumnOptions,
    *,
    where: str | None,
    time_format: str | None,
    keep_odd: bool,
    guests: Sequence[str] = (),
) -> Rows:
    """Each file is scanned once, into a table `log` of only the columns in use. The first names them."""
    tables = iter(tables)
    first = next(tables)
    columns = resolve(session, first, wanted)
    condition = None if where is None else WhereClause(session, where, first)
    first, tally = _load(session, first, tables, columns, wanted, condition)

    nobody = "|".join([*map(re.escape, guests), *([] if keep_odd else [PLACEHOLDER])])
    if columns.visitor:
        name_visitors(session, nobody)
    users, items = number_ids(session, "u", columns.user or ""), number_ids(session, "i", columns.item)
    session.require_memory(ids=users.count + items.count)
    orders = number_ids(session, "o", columns.order) if columns.order else None
    if first.headed:  # the header again, as when files were joined end to end
        owners, label = (orders, columns.order) if orders and not columns.user else (users, columns.user)
        tally.drop("repeated header", owners.equal(str(label)) & items.equal(columns.item))

    def times_of(stored: str, label: str, needed: Bools) -> Times:
        return read_times(session, "log", stored, label=label, needed=needed, time_format=time_format)

    if condition:
        tested = tally.kept & (items.numbers >= 0)
        met = condition.evaluate("log", tested, lambda stored, label: times_of(stored, label, tested).values)
        tally.drop("filtered out", tested & ~met)
    tally.drop("no item", items.numbers < 0)
    no_users = users.matching(nobody)
    if not keep_odd:
        _drop_placeholder_items(items, tally)
        if orders:
            orders.numbers[orders.among(orders.matching(PLACEHOLDER))] = -1
        if columns.time:
            _drop_out_of_range(session, tally)

    needed = tally.kept if orders else tally.kept & (users.numbers >= 0) & ~users.among(no_users)
    times = times_of("t", "+".join(columns.time), needed) if columns.time else None
    if columns.visitor:
        tally.notes += join_visitors(session, users, times, columns.visitor)
    types = read_types(number_ids(session, "y", columns.type), needed) if columns.type else None
    if columns.type and types is None:
        fault = f"The column {shown(columns.type)} has over {MAX_TYPES} values, too many for types of event."
        if wanted.type is not None:
            raise InputError(f"{fault} Pass --type-col with another column, or with none.")
        tally.notes.append(f"{fault} It was not read.")
        columns = replace(columns, type=None)
    quantities = None
    if columns.quantity:
        quantities, notes = read_quantities(session, "q", columns.quantity, needed)
        tally.notes += notes
        if np.any(needed & (quantities < 0)):
            tally.notes.append(f"A negative quantity in {shown(columns.quantity)} is a return{_RETURNS}")
    if types and (columns.quantity or wanted.quantity is None):
        quantities = _with_refunds(quantities, types, tally)
    titles = read_titles(session, "d", columns.title, items, "i") if columns.title else {}
    session.run("DROP TABLE log")

    return Rows(first, columns, users, items, orders, times, types, quantities, titles, no_users, tally)


def _load(
    session: LogSession,
    first: Table,
    others: Iterable[Table],
    columns: LogColumns,
    wanted: ColumnOptions,
    condition: WhereClause | None,
) -> tuple[Table, Tally]:
    """Fill the table `log`, and return the `first` table under the name of them all, and a tally."""
    files, notes = 0, list(columns.notes)
    for files, table in enumerate(chain([first], others), 1):
        select = _select(table, columns, wanted, condition)
        with reading(table.name):
            session.run(f"{'CREATE TABLE log AS' if files == 1 else 'INSERT INTO log'} {select}")
        notes += table.notes
    name = first.name if files == 1 else f"{first.name} and {files - 1} more"
    [(rows,)] = session.rows("SELECT count(*) FROM log")
    if not rows:
        raise InputError(f"{name} has a header but no rows.")
    session.check_size(name, rows)
    return replace(first, name=name), Tally(np.ones(rows, bool), notes=notes)


def _select(table: Table, first: LogColumns, wanted: ColumnOptions, condition: WhereClause | None) -> str:
    """A later file has the same columns, though perhaps in another order or case."""

    def required(name: str, option: str) -> str:
        return table.columns[given_column(table, name, option)]

    texts = {
        "u": required(first.user, "--user-col") if first.user else "NULL::VARCHAR",
        "i": required(first.item, "--item-col"),
    }
    if time := [required(name, "--time-col") for name in first.time]:
        texts["t"] = time[0] if len(time) == 1 else f"{time[0]} || ' ' || coalesce({time[1]}, '')"
    for stored, name, given, option in (
        ("o", first.order, wanted.order, "--order-col"),
        ("v", first.visitor, None, "--user-col"),
        ("y", first.type, wanted.type, "--type-col"),
        ("q", first.quantity, wanted.quantity, "--quantity-col"),
        ("d", first.title, None, ""),
    ):
        if name:  # one that nobody asked for may be missing from a later file
            present = given is not None or len(lookup(list(table.columns), name)) == 1
            texts[stored] = required(name, option) if present else "NULL::VARCHAR"
    for place, name in enumerate(condition.columns if condition else []):
        texts[f"w{place}"] = required(name, "--where")
    return f"SELECT {', '.join(f'{sql} AS {name}' for name, sql in texts.items())} FROM {table.source}"


def _with_refunds(quantities: Floats | None, types: Types, tally: Tally) -> Floats | None:
    """The quantities, made negative in the rows of a type such as "refund"."""
    if not (refunds := [name for name in types.names if is_return(name, types.names)]):
        return quantities
    tally.notes.append(f"An event of the type {listed(refunds)} is a return{_RETURNS}")
    marked = np.array([False, *(name in refunds for name in types.names)])[types.values]
    sizes = np.ones(len(marked), np.float32) if quantities is None else quantities
    return np.where(marked, np.where(sizes == 0, -1, -np.abs(sizes)), sizes)


def _drop_placeholder_items(items: Ids, tally: Tally) -> None:
    found = items.matching(PLACEHOLDER)
    if names := [name for id_, name in found.items() if tally.drop("placeholder item", items.numbers == id_)]:
        tally.notes.append(f"Rows with {listed(names)} for an item were set aside. {KEEP_ODD}")


def _drop_out_of_range(session: Session, tally: Tally) -> None:
    """Drop a few times such as 9999-12-31. Where they are many, reading the column fails and says why."""
    (places,) = session.arrays(
        "SELECT rowid FROM log "
        f"WHERE CASE WHEN t LIKE '20__-%' THEN false ELSE regexp_matches(t, {literal(_OUT_OF_RANGE)}) END"
    )
    places = places[tally.kept[places]]
    if 0 < 4 * len(places) < np.count_nonzero(tally.kept):
        rows = np.zeros(len(tally.kept), bool)
        rows[places] = True
        tally.drop(FAR_OFF, rows)
        [(example,)] = session.rows(f"SELECT t FROM log WHERE rowid = {places[0]}")
        tally.notes.append(f"Rows with an impossible time, such as {shown(example)}, were set aside.")
