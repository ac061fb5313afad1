"""Delimited text: CSV, TSV, and files with a line for each user.

DuckDB is told the whole layout and kept strict. Left to guess, it retypes ids, takes `#` for a comment and
skips rows that it dislikes.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from asrep.errors import InputError
from asrep.reading.sources import layout
from asrep.reading.sources.layout import SPACE, WHOLE_LINE, Dialect, Row, filled
from asrep.reading.sources.table import (
    MAX_LINE,
    EmptyFileError,
    ReadOptions,
    Session,
    Table,
    column_names,
    file_literal,
    literal,
    refuse_wide,
    shown,
)

_HEAD_LINES = 300
_BETWEEN = r'[\s,;"\[\]]+'  # the ids in a line of one user's items
_CSV = Dialect(",", quoted=True)


def open_delimited(session: Session, path: Path, name: str, options: ReadOptions) -> Table:
    """`path` is a file in the plain form of `text.write_plain`."""
    head = _head(path)
    if not any(line.strip() for line in head):
        raise EmptyFileError(f"{name} is empty" + (" below the rows skipped." if options.skip_rows else "."))
    if options.sequences or (options.sequences is None and options.log and _are_sequences(head, options)):
        return _table_of_sequences(scan(path, Dialect(WHOLE_LINE), 1), head, name, options)

    dialect, rows = layout.find_dialect(head, options)
    refuse_wide(name, max(map(len, rows)))
    start, headed = layout.find_start(rows, name, options)
    top, body = rows[start], [row for row in rows[start + headed :] if filled(row)]
    used = max(map(_used_width, body), default=0)  # a separator that ends each line does not make a column
    width = max(_used_width(top), min(len(top), used)) if headed else min(layout.usual_width(body)[0], used)

    notes = []
    if titles := sum(filled(row) > 0 and not re.match("sep=", row[0], re.I) for row in rows[:start]):
        notes.append(f"Rows above the table in {name} were skipped: {titles}.")
    # One short row is damage. Several are a habit of programs that leave out the empty fields at the end.
    padded = not options.log or (headed and sum(1 < len(row) < width for row in body) > 1)
    if padded and options.log:
        notes.append(
            f"Some rows of {name} have fewer fields than its header; their last fields count as empty."
        )
    if dialect.separator == SPACE or (padded and dialect.separator != WHOLE_LINE):
        with path.open(encoding="utf-8") as lines:
            path = write_rows(session, _checked(dialect.split(lines), name), width if padded else 0)
        dialect = _CSV

    names = column_names(top[:width] if headed else [""] * width)
    columns = {column: f"c{place}" for place, column in enumerate(names)}
    return Table(name, scan(path, dialect, width, skip=start + headed), columns, headed, tuple(notes))


def _are_sequences(head: Sequence[str], options: ReadOptions) -> bool:
    """Whether each line is a user and then their items: a varying number of ids, and no user twice."""
    rows = [_split(line, options) for line in head if line.strip()]
    return (
        not options.header
        and all(re.fullmatch(r"(?=\D*\d)[\w-]+", cell) for row in rows for cell in row)
        and not any(re.fullmatch(r"\d{4}-\d\d-\d\d|1\d{9}(\d{3})*", row[-1]) for row in rows if row)
        and len({row[0] for row in rows if row}) == len(rows)
        and layout.usual_width(rows)[1] < 0.9
        and max(map(len, rows)) > 3
    )


def _table_of_sequences(lines: str, head: Sequence[str], name: str, options: ReadOptions) -> Table:
    """One row for each item, from the SQL for the lines. A user with no items gets one row without."""
    first = _split(next(line for line in head if line.strip()), options)
    headed = bool(options.named(first[:1])) if options.header is None else options.header
    cells = f"list_filter(regexp_split_to_array(c0, {literal(_between(options))}), lambda cell: cell <> '')"
    source = (
        "(SELECT cells[1] AS c0, unnest(if(len(cells) > 1, cells[2:], [''])) AS c1 "
        f"FROM (SELECT {cells} AS cells FROM {lines} OFFSET {int(headed)}))"
    )
    note = f"Each line of {name} was read as a user and then their items."
    return Table(name, source, {"user": "c0", "item": "c1"}, notes=(note,), sequences=True)


def _between(options: ReadOptions) -> str:
    return r"\s+" if options.separator == SPACE else re.escape(options.separator or "") or _BETWEEN


def _split(line: str, options: ReadOptions) -> list[str]:
    return [cell for cell in re.split(_between(options), line.strip()) if cell]


def write_rows(session: Session, rows: Iterable[Row], width: int = 0) -> Path:
    """A plain CSV file of the rows, each padded to `width`."""
    path = session.new_file()
    with path.open("w", encoding="utf-8", newline="") as file:
        padded = (row + [""] * (width - len(row)) if any(row) else [] for row in rows)
        csv.writer(file, lineterminator="\n").writerows(padded)
    return path


def table_of_rows(
    session: Session, name: str, header: Sequence[str], rows: Iterable[Iterable[object]]
) -> Table:
    """A table of rows that are divided already, as a database's are. They are streamed to a scratch file."""
    path = session.new_file()
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
    columns = {column: f"c{place}" for place, column in enumerate(column_names(header))}
    return Table(name, scan(path, _CSV, len(columns)), columns)


def _checked(rows: Iterator[Row], name: str) -> Iterator[Row]:
    count, row = 0, [""]
    try:
        for row in rows:
            count += 1
            yield row
    except csv.Error as error:
        raise InputError(
            f"Row {count + 1:,} of {name}, the one after {shown(','.join(row))}, has a quote that is not "
            'closed or not in its place. Inside a quoted value, write a quote as "".'
        ) from error


def _head(path: Path) -> list[str]:
    head, lines, size = [], 0, 0
    with path.open(encoding="utf-8") as file:
        while lines < _HEAD_LINES and size < MAX_LINE and (line := file.readline(MAX_LINE)):
            head.append(line)
            lines, size = lines + (line != "\n"), size + len(line)
    return head


def _used_width(row: Row) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell.strip()), default=0)


def scan(path: Path, dialect: Dialect, width: int, skip: int = 0) -> str:
    """SQL for the rows, as columns c0, c1, ..."""
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(width))
    quote = literal('"' if dialect.quoted else "")
    separator = literal(dialect.separator or "\x1f")
    rows = (
        f"read_csv({file_literal(path)}, auto_detect=false, header=false, columns={{{columns}}}, "
        f"skip={skip}, delim={separator}, quote={quote}, escape={quote}, comment='', new_line='\\n', "
        f"strict_mode=true, hive_partitioning=false, max_line_size={4 * MAX_LINE}, "
        f"buffer_size={16 * MAX_LINE})"
    )
    # DuckDB skips empty lines, except in a table of one column.
    return rows if width > 1 else f"(FROM {rows} WHERE c0 IS NOT NULL)"
