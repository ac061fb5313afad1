"""From a log to its events."""

import re
from collections.abc import Iterator

from asrep.data import named
from asrep.data.baskets import Arranged, arrange
from asrep.data.columns import Wanted
from asrep.data.events import Events
from asrep.data.rows import Rows, read_rows
from asrep.data.tables.layout import parse_separator
from asrep.data.tables.sources import open_tables
from asrep.data.tables.table import Form, open_session, shown
from asrep.data.times import check_format
from asrep.errors import InputError

_PLACEHOLDER = re.compile(r"0|-1?|null|none|nan|n/?a|\\N|guest|anonymous|unknown|\(not set\)", re.IGNORECASE)
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")


def read_events(
    source: object,
    *,
    user_col: str | int | None = None,
    item_col: str | int | None = None,
    time_col: str | int | None = None,
    order_col: str | int | None = None,
    where: str | None = None,
    k_core: int = 0,
    time_format: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    skip_rows: int = 0,
    header: bool | None = None,
    sheet: str | None = None,
    sequences: bool | None = None,
) -> Events:
    """Read a log with one row an event: a user, an item and, usually, a time.

    Args:
        source: A file (CSV, TSV, JSON Lines, Parquet, xlsx), a folder or a list of them; a pandas, Polars or
            Arrow table; or "beauty", "phones" or "movietweetings".
        user_col: A column's name, or its position from 1. Usual names are found without it.
        item_col: Likewise.
        time_col: Likewise; or "Date+Time" for two columns, or "none" to go by the order of the rows.
        order_col: Rows of one order are one basket, and orders without a user are kept as guests'.
        where: An SQL condition that rows must meet, such as "Quantity > 0".
        k_core: Keep only users and items with at least this many events.
        time_format: "day-first", "month-first", "s", "ms", "us", "ns", "spreadsheet", or a strptime pattern.
        separator: What stands between the fields of a text file.
        encoding: That of a text file, if it is not UTF-8.
        skip_rows: The number of lines above the table.
        header: Whether the table starts with the names of its columns.
        sheet: The sheet of a workbook.
        sequences: Whether each line is a user and then all their items.

    Raises:
        InputError: The log is faulty or ambiguous. The message names the cause and the fix.
    """
    if k_core < 0 or skip_rows < 0:
        raise InputError("--k-core and --skip-rows cannot be negative.")
    check_format(time_format)
    name = named.name_of(source[0] if isinstance(source, list | tuple) and len(source) == 1 else source)
    data_set = named.DATA_SETS[name] if name else None
    wanted = Wanted(user_col, item_col, time_col, order_col)
    if name and data_set:
        source = [named.fetch(name, file) for file in data_set.files]
        wanted = Wanted(user_col or 1, item_col or 2, time_col or data_set.time_col, order_col)
    form = Form(
        named=wanted.named_in,
        log=True,
        separator=parse_separator(separator),
        encoding=encoding,
        skip_rows=skip_rows,
        header=header,
        sheet=sheet,
        sequences=sequences,
    )

    benchmark = data_set is not None and data_set.benchmark
    with open_session() as session:
        rows = read_rows(session, open_tables(session, source, form), wanted, where, time_format)
        log = arrange(session, rows, k_core=k_core, keep_order=benchmark)
    if not len(log.items):
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in log.dropped.items())
        raise InputError(
            f"Every row of {name or rows.name} was dropped ({reasons}), with {shown(rows.columns.user)} read "
            f"as the user and {shown(rows.columns.item)} as the item."
        )

    # What was worked out about the file's layout is left to be worked out again, as the next export may be
    # saved differently. The k-core is left out too: of one day's events it would leave nothing.
    columns = Wanted(user_col, item_col, time_col, order_col) if name else rows.columns.as_wanted
    reading = {
        "user_col": columns.user,
        "item_col": columns.item,
        "time_col": columns.time,
        "order_col": columns.order,
        "where": where,
        "time_format": time_format or (rows.times.format if rows.times else None),
        "separator": separator,
        "encoding": encoding,
        "skip_rows": skip_rows or None,
        "header": header,
        "sheet": sheet,
        "sequences": rows.sequences or sequences,
    }
    return Events(
        log.histories,
        log.users,
        log.items,
        benchmark=benchmark,
        name=name or rows.name,
        reading={key: value for key, value in reading.items() if value is not None},
        dropped=log.dropped,
        notes=tuple(_notes(rows, log)) if name is None else (),
    )


def _notes(rows: Rows, log: Arranged) -> Iterator[str]:
    yield from rows.notes
    if rows.times is None:
        yield "There is no time column, so the order of the rows is taken as the order of the events."
    elif rows.times.note:
        yield rows.times.note
    if rows.unused_order_column and "no user" in log.dropped:
        option = f"--order-col {shown(rows.unused_order_column)}"
        yield f"To keep the rows without a user as guests' orders, pass {option}."

    if log.users.ids:
        busiest = int(log.histories.lengths[: len(log.users)].argmax())
        user, events = log.users.ids[busiest], log.histories.lengths[busiest]
        if _PLACEHOLDER.fullmatch(user) and events > 10 * len(log.histories.items) / len(log.histories):
            yield (
                f"The user {shown(user)} has {events:,} events. If that stands for any unknown visitor, "
                "leave those rows out with --where."
            )
    for vocabulary in (log.users, log.items):
        if rounded := next(filter(_ROUNDED.fullmatch, vocabulary.ids), None):
            yield (
                f"Ids such as {shown(rounded)} were stored as numbers and may have lost digits. "
                "Export them as text."
            )
        if vocabulary.ids and all(name.endswith(".0") for name in vocabulary.ids):
            whole = vocabulary.ids[0]
            yield f"Ids are text, so {shown(whole)} is kept as written and is not {shown(whole[:-2])}."
