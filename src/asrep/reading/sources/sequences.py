"""Files with one line a user: the user, then their items, oldest first."""

import re
from collections.abc import Sequence

from asrep.reading.sources.layout import SPACE, usual_width
from asrep.reading.sources.table import ReadOptions, Table, literal

_BETWEEN = r'[\s,;"\[\]]+'


def look_like(head: Sequence[str], form: ReadOptions) -> bool:
    """Whether the lines are plain ids of varying number, and no user has two. No table of events is so."""
    rows = [_split(line, form) for line in head if line.strip()]
    return (
        not form.header
        and all(re.fullmatch(r"(?=\D*\d)[\w-]+", cell) for row in rows for cell in row)
        and not any(re.fullmatch(r"\d{4}-\d\d-\d\d|1\d{9}(\d{3})*", row[-1]) for row in rows if row)
        and len({row[0] for row in rows if row}) == len(rows)
        and usual_width(rows)[1] < 0.9
        and max(map(len, rows)) > 3
    )


def as_table(lines: str, head: Sequence[str], name: str, form: ReadOptions) -> Table:
    """One row an item, from the SQL for the lines. A user with no items gets one row without."""
    first = _split(next(line for line in head if line.strip()), form)
    headed = bool(form.named(first[:1])) if form.header is None else form.header
    cells = f"list_filter(regexp_split_to_array(c0, {literal(_between(form))}), lambda cell: cell <> '')"
    source = (
        "(SELECT cells[1] AS c0, unnest(if(len(cells) > 1, cells[2:], [''])) AS c1 "
        f"FROM (SELECT {cells} AS cells FROM {lines} OFFSET {int(headed)}))"
    )
    note = f"Each line of {name} was read as a user and then their items."
    return Table(name, source, {"user": "c0", "item": "c1"}, notes=(note,), sequences=True)


def _between(form: ReadOptions) -> str:
    return r"\s+" if form.separator == SPACE else re.escape(form.separator or "") or _BETWEEN


def _split(line: str, form: ReadOptions) -> list[str]:
    return [cell for cell in re.split(_between(form), line.strip()) if cell]
