"""Where a table starts in a text file and how it is divided, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from asrep.errors import InputError
from asrep.reading.sources.table import MAX_COLUMNS, MAX_LINE, ReadOptions, listed, shown
from asrep.reading.sources.times import is_date, is_number

Row = list[str]

SPACE = " "  # any run of spaces and tabs
WHOLE_LINE = ""
_SEPARATORS = ("\t", "::", ";", ",", "|")  # the first wins a tie: a comma may be a decimal point
_TITLE_ROWS = 50


@dataclass(frozen=True)
class Dialect:
    """How a line is divided into fields."""

    separator: str
    quoted: bool = False

    def split(self, lines: Iterable[str]) -> Iterator[Row]:
        if self.quoted:
            csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
            return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        if self.separator == WHOLE_LINE:
            return ([line.strip()] for line in lines)
        separator = None if self.separator == SPACE else self.separator
        return (line.rstrip("\n").split(separator) for line in lines)


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of fields, and the share of the rows that have it."""
    widths = Counter(len(row) for row in rows if filled(row))
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return width, count / max(1, widths.total())


def find_dialect(head: Sequence[str], options: ReadOptions) -> tuple[Dialect, list[Row]]:
    """The dialect that shows the header, or else divides the lines most evenly; and the lines so divided."""

    def merit(option: tuple[Dialect, list[Row]]) -> tuple[int, bool, float]:
        width, share = usual_width(option[1])
        top = [row for row in option[1][:_TITLE_ROWS] if 1 < len(row) <= MAX_COLUMNS]
        names = max(map(options.named, top), default=0)
        return names if names > 1 else 0, width > 1, share

    if options.separator is not None:
        return _divide(head, options.separator)
    best = max((_divide(head, separator) for separator in _SEPARATORS), key=merit)
    if any(merit(best)[:2]):
        return best
    # Spaces come last, since titles and dates are full of them.
    return _divide(head, SPACE if options.log else WHOLE_LINE)


def _divide(head: Sequence[str], separator: str) -> tuple[Dialect, list[Row]]:
    dialect = Dialect(separator, quoted=len(separator) == 1 and separator != SPACE)
    if not dialect.quoted:
        return dialect, list(dialect.split(head))
    if separator == "\t" and any(re.search(r'(^|\t)"[^"\t]+"[^"\t]*[^"\s]', line) for line in head):
        # Many programs write tabs with no quoting at all, as a title like `"Heroes" live` betrays.
        return Dialect(separator), list(Dialect(separator).split(head))
    # Not strict, as the head may end inside a value. Faults are found when the whole file is read.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
    return dialect, list(csv.reader(head, delimiter=separator, skipinitialspace=True))


def named_row(rows: Sequence[Row], options: ReadOptions) -> int | None:
    """The first of the rows that best name the columns needed, if any does."""
    merits = [options.named(row) if row and not is_number(row[0]) else 0 for row in rows[:_TITLE_ROWS]]
    best = max(merits, default=0)
    return merits.index(best) if best > 1 else None


def find_start(rows: Sequence[Row], name: str, options: ReadOptions) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    used = [place for place, row in enumerate(rows) if filled(row)]
    width, _ = usual_width(rows)
    if options.header is not False and (start := named_row(rows, options)) is not None:
        # In a single column nothing tells a title above the header from an id.
        return (start, True) if len(rows[start]) > 1 or start == used[0] else (used[0], False)
    if width == 1:
        return used[0], bool(options.header)
    start = next((place for place in used if filled(rows[place]) > 1), used[0])
    if options.header is not None:
        return start, options.header

    top = [cell.strip() for cell in rows[start]]
    body = [[cell.strip() for cell in row] for row in rows[start + 1 :]]
    columns = [(cell, [row[at] for row in body if at < len(row) and row[at]]) for at, cell in enumerate(top)]
    if any(map(_is_value, top)):
        return start, False
    if any(cell and below and all(map(_is_value, below)) for cell, below in columns):
        return start, True
    if re.search(r"\d", top[0]) or any(cell in below for cell, below in columns):
        return start, False
    if options.named(top) or not options.log:
        return start, True
    raise InputError(
        f"The first row of {name} has no usual column names: {listed(top)}. If they are names, pass "
        "--header, --user-col and --item-col. If they are data, pass --no-header."
    )


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def parse_separator(text: str | None) -> str | None:
    """The value of --separator. A tab is hard to type."""
    separator = {"tab": "\t", "\\t": "\t", "space": SPACE}.get(text or "", text)
    if separator is not None and (not 0 < len(separator.encode()) <= 4 or set(separator) & set('"\r\n\0')):
        raise InputError(
            f"--separator takes 'tab', 'space' or up to four characters, not {shown(separator)}."
        )
    return separator
