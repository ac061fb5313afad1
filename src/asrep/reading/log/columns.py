"""Which column of a log holds what: as the user says, or else by the names and the first rows."""

import re
import shlex
import time as clock
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from asrep.errors import InputError
from asrep.reading.log.ids import PLACEHOLDER
from asrep.reading.sources import shopify
from asrep.reading.sources.column_names import (
    ITEM,
    ORDER,
    OUTCOME,
    QUANTITY,
    SEQUENCE,
    TIME,
    TITLE,
    TYPE,
    USER,
    VISITOR,
    NameTiers,
    given_column,
    lookup,
    match_names,
    normalised,
)
from asrep.reading.sources.table import Session, Table, identifier, listed, literal, reading, shown, trimmed
from asrep.reading.sources.times import is_clock, is_date, is_number

Column = str | int | None  # as the user gives it: a name, or a position from 1
FirstRows = Mapping[str, list[str]]

NO_COLUMN = "none"

_ACTION = re.compile(
    r"(?i)(^|[^a-z]|page|product|item|addto)(view|click|cart|basket|purchase|order|buy|bought|transaction|sale"
    r"|checkout|wishlist|fav|favou?rite|(dis)?like|pv|impression|play|visit|search|add|return|refund)(s|e?d)?([^a-z]|$)"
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
            for given, role in (
                (self.user, USER + VISITOR),
                (self.item, ITEM),
                (self.time, TIME),
                (self.order, ()),
            )
        )


@dataclass(frozen=True)
class LogColumns:
    user: str | None  # None where every order is a guest's
    visitor: str | None  # whose rows without a user are
    item: str
    time: tuple[str, ...]  # none, one, or a date and a time of day
    order: str | None
    type: str | None
    quantity: str | None
    title: str | None
    notes: tuple[str, ...]  # on choices that the names alone do not explain, and on unused columns


def resolve(session: Session, table: Table, wanted: ColumnOptions) -> LogColumns:
    """The columns that the user named, and the rest by their names and their first rows."""
    sample = session.sample(table)
    matcher = _ColumnMatcher(session, table, sample)
    order = _given(table, wanted.order, "--order-col")
    people, item = _user_columns(matcher, wanted.user, order), _given(table, wanted.item, "--item-col")
    user, visitor = (*people, None, None)[:2]
    if table.headed:
        item = item or matcher.required(ITEM, "item")
    elif not item or wanted.user is None:
        user, item = _first_two(table, sample, user, item)
    taken = [name for name in (user, item) if name]
    for name in sorted(table.nested.intersection([*taken, *people])):
        raise InputError(
            f"The column {shown(name)} of {table.name} holds lists or objects, not ids. "
            "A log has a row for each item, as `explode` in pandas or Polars gives."
        )
    time = _time_columns(matcher, wanted.time, taken)
    if len({*taken, *time}) < len(taken) + len(time):
        raise InputError(
            f"The user, the item and the time need a column each, not {listed([*taken, *time])}."
        )
    if not table.headed and (wanted.user is None or wanted.item is None):
        when = f", and {time[0]} the time" if time else ""
        matcher.notes.append(f"There is no header: {user} was read as the user, {item} the item{when}.")

    free = [name for name in table.columns if name not in {user, item, *time, order, *table.nested}]
    if not time and wanted.time is None:
        for name in match_names([name for name in free if all(map(is_number, sample[name]))], SEQUENCE)[:1]:
            matcher.notes.append(
                f"If {shown(name)} gives the order of events, pass --time-col {shown(name)}."
            )
    typelike = [name for name in free if normalised(name) in TYPE[0] or _mostly_actions(sample[name])]
    return LogColumns(
        user,
        None if visitor in (item, *time) else visitor,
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

    def required(self, role: NameTiers, what: str, *, but: Sequence[str] = (), advice: str = "") -> str:
        names = [name for name in self.table.columns if name not in but]
        found = self.best_matches(names, role, what)
        if len(found) > 1:
            raise InputError(
                f"{self.table.name} has several columns that could be the {what}: {listed(found)}. "
                f"Pass --{what}-col with one of them."
            )
        if not found:
            raise InputError(
                f"No column of {self.table.name} has a usual name for the {what}. Its columns are "
                f"{listed(names)}. Pass --{what}-col with one of them{advice}. If these are not its "
                "columns, see --separator and --skip-rows."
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
        filled = self.filled(candidates)
        return [name for name, count in zip(candidates, filled, strict=True) if 2 * count < max(filled)]

    def filled(self, names: list[str]) -> list[int]:
        """How many rows of the whole table have a value in each of these columns."""
        counts = ", ".join(
            f"count_if(NOT regexp_full_match({trimmed(self.table.columns[name])}, {literal(PLACEHOLDER)}))"
            for name in names
        )
        with reading(self.table.name):
            return [count or 0 for count in self.session.rows(f"SELECT {counts} FROM {self.table.source}")[0]]


def _user_columns(matcher: _ColumnMatcher, given: Column, order: str | None) -> tuple[str, ...]:
    """The user's column, and the visitor's if there is one. A till's log of orders has neither."""
    table, names = matcher.table, list(matcher.table.columns)
    if given is not None:
        if not (found := _given_parts(table, given, "--user-col")) and not order:
            raise InputError("Without users, a log needs --order-col, so that each order is a guest's.")
        return found
    if not table.headed or (order and not match_names(names, USER + VISITOR)):
        return ()
    users, visitors = match_names(names, USER), match_names(names, VISITOR)
    orders = order_column(table)
    user = matcher.required(
        USER if users else VISITOR,
        "user",
        but=visitors if len(users) > 1 and len(set(users) - set(visitors)) == 1 else (),
        advice=f"; or --order-col {shown(orders)} if every order is a guest's" if orders else "",
    )
    if len(visitors) != 1 or user in visitors or (order and not match_names(visitors, VISITOR[:1])):
        return (user,)
    if all(re.fullmatch(PLACEHOLDER, cell) for cell in matcher.sample[user]) and matcher.filled([user]) == [
        0
    ]:
        matcher.notes.append(f"{shown(visitors[0])} was read as the user, since {shown(user)} is empty.")
        return (visitors[0],)
    return user, visitors[0]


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


def outcome_notes(session: Session, table: Table) -> list[str]:
    """On a column such as `click`, whose zeros may be items that were only shown."""
    names = match_names(list(table.columns), OUTCOME)
    sample = session.sample(table) if names else {}
    for name in names:
        values = {cell.lower() for cell in sample[name]}
        for no, yes in ("0", "1"), ("0.0", "1.0"), ("false", "true"):
            if no in values and values <= {no, yes}:
                column = name if name.isidentifier() else identifier(name)
                condition = f"lower({column}) = 'true'" if yes == "true" else f"{column} = 1"
                return [
                    f"Every row is an event, even where {shown(name)} is {no}. To leave out the items that "
                    f"were only shown, pass --where {shlex.quote(condition)}."
                ]
    return []


def _given(table: Table, given: Column, option: str) -> str | None:
    return None if given is None else given_column(table, given, option)


def _given_parts(table: Table, given: str | int, option: str) -> tuple[str, ...]:
    """No column for "none", two for "Date+Time", and otherwise one."""
    if _is_none(table, given):
        return ()
    whole = isinstance(given, int) or lookup(list(table.columns), given)
    parts: Sequence[str | int] = [given] if whole else str(given).split("+", 1)
    return tuple(given_column(table, part, option) for part in parts)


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


def _time_columns(matcher: _ColumnMatcher, given: Column, taken: list[str]) -> tuple[str, ...]:
    table, sample = matcher.table, matcher.sample
    if given is not None:
        return _given_parts(table, given, "--time-col")

    free = [name for name in table.columns if name not in taken]
    clocks = [name for name in free if sample[name] and all(map(is_clock, sample[name]))]
    free = [name for name in free if name not in clocks]
    timelike = [name for name in free if _mostly_dates(sample[name]) or _all_unix(sample[name])]
    found = matcher.best_matches(free, TIME, "time") if table.headed else timelike
    found = _finest(sample, found)
    hinted = [
        name for name in free if re.search(r"time|stamp|date(?!s)", normalised(name)) or not table.headed
    ]
    dates = _finest(sample, [name for name in timelike if _mostly_dates(sample[name])] or timelike)
    if not found and len(dates) == 1 and _could_time_events(dates[0], sample[dates[0]], hinted):
        found = dates
        matcher.notes.append(f"{shown(dates[0])} is the only column of dates, so it was read as the time.")
    if len(found) == 1:
        if len(clocks) == 1 and not any(":" in cell or is_number(cell) for cell in sample[found[0]]):
            return found[0], clocks[0]
        return (found[0],)

    # Going by the order of the rows, when the times are there under another name, would be a silent misread.
    if doubtful := found or timelike or hinted + clocks:
        raise InputError(
            f"It is not clear which column of {table.name} is the time; it could be {listed(doubtful)}. "
            f"Pass --time-col with its name or position, or --time-col {NO_COLUMN} to go by the order of the "
            "rows."
            + ("" if table.headed else " If each line is a user and then their items, pass --sequences.")
        )
    return ()


def _could_time_events(name: str, cells: list[str], hinted: list[str]) -> bool:
    """Numbers need a name that hints at a time, since ids can look like Unix times."""
    return (name in hinted or _mostly_dates(cells)) and not _NOT_OF_AN_EVENT.search(normalised(name))


def _finest(sample: FirstRows, names: list[str]) -> list[str]:
    """Without the columns that hold only the date of another's time."""

    def has_dates_of(name: str, other: str) -> bool:
        return 2 * sum(map(_is_date_of, sample[name], sample[other])) > len(sample[name])

    return [name for name in names if not any(has_dates_of(name, other) for other in names)]


def _is_date_of(date: str, time: str) -> bool:
    if not _all_unix([time]):
        return is_date(date) and ":" not in date and ":" in time and time.startswith(date)
    seconds = int(time[: 10 if time[0] == "1" else 9])
    zones = (clock.gmtime(seconds + 3600 * hours) for hours in (-12, 0, 14))
    return date.replace("-", "") in {clock.strftime("%Y%m%d", zone) for zone in zones}


def _mostly_dates(cells: list[str]) -> bool:
    return 2 * sum(map(is_date, cells)) > len(cells)


def _all_unix(cells: list[str]) -> bool:
    """Whether these could be seconds since 1970, or finer units, between 1989 and 2033."""
    return bool(cells) and all(
        re.fullmatch(r"([6-9]\d{8}|1\d{9})(\d{3}){0,3}(\.\d+)?", cell) for cell in cells
    )
