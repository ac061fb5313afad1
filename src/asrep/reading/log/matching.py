"""Choosing among the columns of a log that could have the same role."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from asrep.errors import InputError
from asrep.reading.log.ids import PLACEHOLDER
from asrep.reading.sources.column_names import NameTiers, given_column, lookup, match_names, normalised
from asrep.reading.sources.numbers import matches
from asrep.reading.sources.table import Session, Table, listed, reading, shown, trimmed

Column = str | int | None  # as the user gives it: a name, or a position from 1

NO_COLUMN = "none"


@dataclass(frozen=True)
class ColumnMatcher:
    """Finds the column for one role, such as the item's. `what` is the role's name, as in --item-col."""

    session: Session
    table: Table
    sample: Mapping[str, list[str]]
    notes: list[str] = field(default_factory=list)

    def given(self, name: str | int, what: str, *, most: int = 1) -> tuple[str, ...]:
        """The columns that the user named: none for "none", and up to `most` for a name like "Date+Time"."""
        if not isinstance(name, str) or lookup(list(self.table.columns), name):
            return (given_column(self.table, name, f"--{what}-col"),)
        parts = [] if name.lower() == NO_COLUMN else name.split("+", most - 1)
        return tuple(given_column(self.table, part, f"--{what}-col") for part in parts)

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
            return next(iter(self.given(given, what)), None)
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
        if len(by_name) == 1 and len(self.first_ids(by_name[0])) == rows:
            return []
        filled = self.filled(candidates)
        return [name for name, count in zip(candidates, filled, strict=True) if 2 * count < max(filled)]

    def first_ids(self, name: str) -> list[str]:
        return [cell for cell in self.sample[name] if not re.fullmatch(PLACEHOLDER, cell)]

    def filled(self, names: list[str]) -> list[int]:
        """How many rows of the whole table have a value in each of these columns."""
        cells = (trimmed(self.table.columns[name]) for name in names)
        counts = ", ".join(f"count_if(NOT {matches(cell, PLACEHOLDER)})" for cell in cells)
        with reading(self.table.name):
            return [count or 0 for count in self.session.rows(f"SELECT {counts} FROM {self.table.source}")[0]]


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
