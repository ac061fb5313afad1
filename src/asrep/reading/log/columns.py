"""Which column of a log holds what: as the user says, or else by the names and the first rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from asrep.errors import InputError
from asrep.reading.log.ids import PLACEHOLDER
from asrep.reading.sources import shopify
from asrep.reading.sources.column_names import (
    ITEM,
    ORDER,
    QUANTITY,
    TIME,
    TITLE,
    TYPE,
    USER,
    NameTiers,
    given_column,
    lookup,
    match_names,
    normalised,
)
from asrep.reading.sources.table import Session, Table, listed, literal, reading, shown, trimmed
from asrep.reading.sources.times import is_clock, is_date, is_number

Column = str | int | None  # as the user gives it: a name, or a position from 1
FirstRows = Mapping[str, list[str]]

NO_COLUMN = "none"

_ACTION = re.compile(
    r"(?i)(^|[^a-z]|page|product|item|addto)(view|click|cart|basket|purchase|order|buy|bought|transaction|sale"
    r"|checkout|wishlist|fav|favou?rite|like|pv|impression|play|visit|search|add|return|refund)(s|e?d)?([^a-z]|$)"
)
_NOT_OF_AN_EVENT = re.compile(r"birth|dob|sign(ed)?up|regist|joined|since|release|publish|launch|expir")


@dataclass(frozen=True)
class ColumnOptions:
    """The columns that the user named."""

    user: Column
    item: Column
    time: Column
    order: Column
    type: Column = None
    quantity: Column = None

    def named_in(self, row: Sequence[str]) -> int:
        """How many of a log's columns a row names."""
        return sum(
            bool(
                match_names(row, role)
                or (isinstance(given, str) and not given.isdigit() and lookup(row, given))
            )
            for given, role in ((self.user, USER), (self.item, ITEM), (self.time, TIME), (self.order, ()))
        )


@dataclass(frozen=True)
class LogColumns:
    user: str
    item: str
    time: tuple[str, ...]  # none, one, or a date and a time of day
    order: str | None
    type: str | None
    quantity: str | None
    title: str | None
    notes: tuple[str, ...]  # on choices that the names alone do not explain


def resolve(session: Session, table: Table, wanted: ColumnOptions) -> LogColumns:
    """The columns that the user named, and the rest by their names and their first rows."""
    sample = session.sample(table)
    matcher = _ColumnMatcher(session, table, sample)
    user, item = _given(table, wanted.user, "--user-col"), _given(table, wanted.item, "--item-col")
    if table.headed:
        user, item = user or matcher.required(USER, "user"), item or matcher.required(ITEM, "item")
    elif not (user and item):
        user, item = _first_two(table, sample, user, item)
    for name in sorted(table.nested & {user, item}):
        raise InputError(
            f"The column {shown(name)} of {table.name} holds lists or objects, not ids. "
            "A log has a row for each item, as `explode` in pandas or Polars gives."
        )
    time = _time_columns(matcher, wanted.time, taken=(user, item))
    if len({user, item, *time}) < 2 + len(time):
        raise InputError(
            f"The user, the item and the time need a column each, not {listed([user, item, *time])}."
        )
    if not table.headed and (wanted.user is None or wanted.item is None):
        when = f", and {time[0]} the time" if time else ""
        matcher.notes.append(f"There is no header: {user} was read as the user, {item} the item{when}.")

    order = _given(table, wanted.order, "--order-col")
    free = [name for name in table.columns if name not in {user, item, *time, order, *table.nested}]
    typelike = [name for name in free if normalised(name) in TYPE[0] or _mostly_actions(sample[name])]
    return LogColumns(
        user,
        item,
        time,
        order,
        matcher.optional(wanted.type, typelike, TYPE, "type"),
        matcher.optional(wanted.quantity, free, QUANTITY, "quantity"),
        next(iter(match_names(free, TITLE)), None),
        tuple(matcher.notes),
    )


@dataclass(frozen=True)
class _ColumnMatcher:
    """Chooses among the columns that have a usual name for one role."""

    session: Session
    table: Table
    sample: FirstRows
    notes: list[str] = field(default_factory=list)

    def required(self, role: NameTiers, what: str) -> str:
        names = list(self.table.columns)
        found = self.best_matches(names, role, what)
        if len(found) > 1:
            raise InputError(
                f"{self.table.name} has several columns that could be the {what}: {listed(found)}. "
                f"Pass --{what}-col with one of them."
            )
        if not found:
            raise InputError(
                f"No column of {self.table.name} has a usual name for the {what}. Its columns are "
                f"{listed(names)}. Pass --{what}-col with one of them. If these are not its columns, "
                "see --separator and --skip-rows."
            )
        return found[0]

    def optional(self, given: Column, names: list[str], role: NameTiers, what: str) -> str | None:
        if given is not None:
            return None if _is_none(self.table, given) else given_column(self.table, given, f"--{what}-col")
        found = self.best_matches(names, role, what)
        if len(found) > 1:
            self.notes.append(f"The {what} could be {listed(found)}. To read it, pass --{what}-col.")
        return found[0] if len(found) == 1 else None

    def best_matches(self, names: list[str], role: NameTiers, what: str) -> list[str]:
        """As `match_names`, but a column that is mostly empty, or only numbers lines, loses to others."""
        by_name = match_names(names, role)
        candidates = [name for name in names if match_names([name], role)]
        if len(candidates) < 2:
            return by_name
        unfit = dict.fromkeys(self._mostly_empty(candidates, by_name), "is mostly empty")
        for name in by_name:
            others = [self.sample[other] for other in candidates if other != name and other not in unfit]
            if normalised(name).startswith("item") and _numbers_lines(self.sample[name], others):
                unfit[name] = "numbers the lines of an order"
        found = match_names([name for name in candidates if name not in unfit], role)
        if len(found) == 1 and found != by_name:
            why = " and ".join(f"{shown(name)} {unfit[name]}" for name in by_name if name in unfit)
            self.notes.append(
                f"{shown(found[0])} was read as the {what}, since {why}. Pass --{what}-col to choose another."
            )
        return found

    def _mostly_empty(self, candidates: list[str], by_name: list[str]) -> list[str]:
        """Those with under half the values of the fullest. The file is read for it only in case of doubt."""
        rows = max(map(len, self.sample.values()))
        heads = [
            [cell for cell in self.sample[name] if not re.fullmatch(PLACEHOLDER, cell)] for name in by_name
        ]
        if len(heads) == 1 and len(heads[0]) == rows:
            return []
        counts = ", ".join(
            f"count_if(NOT regexp_full_match({trimmed(self.table.columns[name])}, {literal(PLACEHOLDER)}))"
            for name in candidates
        )
        with reading(self.table.name):
            filled = [
                count or 0 for count in self.session.rows(f"SELECT {counts} FROM {self.table.source}")[0]
            ]
        return [name for name, count in zip(candidates, filled, strict=True) if 2 * count < max(filled)]


def _numbers_lines(cells: list[str], candidates: list[list[str]]) -> bool:
    """Whether these run 1, 2, 3 or 10, 20, 30, the first most often, while another column has more items."""
    if not cells or not all(re.fullmatch(r"[0-9]{1,6}", cell) for cell in cells):
        return False
    counts = Counter(map(int, cells))
    first = min(counts)
    return (
        first in (0, 1, 10)
        and sorted(counts) == [first + step * (first or 1) for step in range(len(counts))]
        and counts[first] + 1 >= max(counts.values())
        and any(len(set(candidate)) > 1.5 * len(counts) for candidate in candidates)
    )


def _mostly_actions(cells: list[str]) -> bool:
    return 2 * sum(bool(_ACTION.search(cell)) for cell in cells) > len(cells)


def _is_none(table: Table, given: str | int) -> bool:
    return str(given).lower() == NO_COLUMN and not lookup(list(table.columns), str(given))


def order_column(table: Table) -> str | None:
    """A column that --order-col could name."""
    return (
        shopify.ORDER
        if shopify.is_orders(table)
        else next(iter(match_names(list(table.columns), ORDER)), None)
    )


def _given(table: Table, given: Column, option: str) -> str | None:
    return None if given is None else given_column(table, given, option)


def _first_two(table: Table, sample: FirstRows, user: str | None, item: str | None) -> tuple[str, str]:
    """Without a header the field's files start with the user and the item."""
    names = list(table.columns)
    if len(names) == 1:
        raise InputError(
            f"{table.name} has only one column, starting {listed(sample[names[0]][:2])}. A log needs a user "
            "and an item on each row. If they are there, pass --separator with what stands between them."
        )
    first, second = names[:2]
    if (
        len(names) > 4
        or user == second
        or item == first
        or any(_mostly_dates(sample[name]) for name in names[:2])
    ):
        start = listed([cells[0] for cells in sample.values() if cells])
        raise InputError(
            f"{table.name} has no header, and starts {start}. "
            "Pass --user-col, --item-col and --time-col with positions from 1. If a title comes first, pass "
            "--skip-rows; if each line is a user and then all their items, pass --sequences."
        )
    # Amazon's rating files of 2018 put the item first. Their ids show it.
    if not (user or item) and all(
        sample[name] and all(re.fullmatch(form, cell) for cell in sample[name])
        for name, form in ((first, r"B0[0-9A-Z]{8}|\d{9}[\dX]"), (second, r"A[0-9A-Z]{8,21}"))
    ):
        return second, first
    return user or first, item or second


def _time_columns(matcher: _ColumnMatcher, given: Column, taken: tuple[str, ...]) -> tuple[str, ...]:
    table, sample = matcher.table, matcher.sample
    if given is not None:
        if _is_none(table, given):
            return ()
        whole = isinstance(given, int) or lookup(list(table.columns), given)
        parts: Sequence[str | int] = [given] if whole else str(given).split("+", 1)
        return tuple(given_column(table, part, "--time-col") for part in parts)

    free = [name for name in table.columns if name not in taken]
    clocks = [name for name in free if sample[name] and all(map(is_clock, sample[name]))]
    free = [name for name in free if name not in clocks]
    timelike = [name for name in free if _mostly_dates(sample[name]) or _all_unix(sample[name])]
    found = matcher.best_matches(free, TIME, "time") if table.headed else timelike
    dates = [name for name in timelike if _mostly_dates(sample[name])]
    if not found and len(dates) == 1 and not _NOT_OF_AN_EVENT.search(normalised(dates[0])):
        found = dates
        matcher.notes.append(f"{shown(dates[0])} is the only column of dates, so it was read as the time.")
    if len(found) == 1:
        if len(clocks) == 1 and not any(":" in cell or is_number(cell) for cell in sample[found[0]]):
            return found[0], clocks[0]
        return (found[0],)

    # Going by the order of the rows, when the times are there under another name, would be a silent misread.
    hinted = [name for name in free if re.search(r"time|date(?!s)", normalised(name)) or not table.headed]
    if doubtful := found or timelike or hinted + clocks:
        raise InputError(
            f"It is not clear which column of {table.name} is the time; it could be {listed(doubtful)}. "
            f"Pass --time-col with its name or position, or --time-col {NO_COLUMN} to go by the order of the "
            "rows."
            + ("" if table.headed else " If each line is a user and then their items, pass --sequences.")
        )
    return ()


def _mostly_dates(cells: list[str]) -> bool:
    return 2 * sum(map(is_date, cells)) > len(cells)


def _all_unix(cells: list[str]) -> bool:
    """Whether these could be seconds since 1970, or finer units, between 1989 and 2033."""
    return bool(cells) and all(
        re.fullmatch(r"([6-9]\d{8}|1\d{9})(\d{3}){0,3}(\.\d+)?", cell) for cell in cells
    )
