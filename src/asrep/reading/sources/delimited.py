"""CSV and its relatives.

DuckDB is told the whole layout and kept strict. Left to guess, it retypes ids, takes `#` for a comment and
skips rows that it dislikes.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from asrep.errors import InputError
from asrep.reading.sources import layout, sequences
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
_CSV = Dialect(",", quoted=True)


def open_delimited(session: Session, path: Path, name: str, form: ReadOptions) -> Table:
    """`path` is a file in the plain form of `text.write_plain`."""
    head = _head(path)
    if not any(line.strip() for line in head):
        raise EmptyFileError(f"{name} is empty" + (" below the rows skipped." if form.skip_rows else "."))
    if form.sequences or (form.sequences is None and form.log and sequences.look_like(head, form)):
        return sequences.as_table(scan(path, Dialect(WHOLE_LINE), 1), head, name, form)

    dialect, rows = layout.find_dialect(head, form)
    refuse_wide(name, max(map(len, rows)))
    start, headed = layout.find_start(rows, name, form)
    top, body = rows[start], [row for row in rows[start + headed :] if filled(row)]
    used = max(map(_used_width, body), default=0)  # a separator that ends each line does not make a column
    width = max(_used_width(top), min(len(top), used)) if headed else min(layout.usual_width(body)[0], used)

    notes = []
    if titles := sum(filled(row) > 0 and not re.match("sep=", row[0], re.I) for row in rows[:start]):
        notes.append(f"Rows above the table in {name} were skipped: {titles}.")
    # One short row is damage. Several are a habit of programs that leave out the empty fields at the end.
    padded = not form.log or (headed and sum(1 < len(row) < width for row in body) > 1)
    if padded and form.log:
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
