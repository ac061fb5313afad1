"""Which column is the user's, the item's and the time's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asrep.data.tables import shopify
from asrep.data.tables.table import Table, listed, shown
from asrep.data.times import is_clock, is_date, is_number
from asrep.errors import InputError

Column = str | int | None  # as the user gives it: a name, or a position from 1
Sample = Mapping[str, list[str]]
Tiers = tuple[frozenset[str], ...]

NO_COLUMN = "none"


def tiers(*groups: str) -> Tiers:
    """Usual names, surest first. Two columns of one group are ambiguous; one of an earlier group wins."""
    return tuple(frozenset(group.split()) for group in groups)


def _ids_of(nouns: str) -> str:
    return " ".join(
        noun + end for noun in nouns.split() for end in ("id", "no", "number", "code", "key", "idx")
    )


_PEOPLE = "user customer cust client reviewer visitor member buyer shopper"
_GOODS = "item product prod article movie book track song game video"
USER = tiers(
    f"user uid {_ids_of(_PEOPLE)} customeruniqueid",
    f"{_PEOPLE} username {_ids_of('account household person')} userpseudoid distinctid",
    "email emailaddress customeremail buyeremail useremail billingemail emailbilling",
    "session sessionid",
)
ITEM = tiers(
    f"item iid sku skuid asin stockcode {_ids_of(_GOODS)} lineitemsku variantsku productsku itemsku",
    f"parentasin isbn ean upc gtin barcode {_ids_of('variant business content listing')}",
    f"{_GOODS} lineitemname itemname productname",
)
TIME = tiers(
    "timestamp ts time datetime date createdat unixreviewtime unixtime "
    + " ".join(
        event + end
        for event in ("event", "order", "invoice", "purchase", "transaction", "sale")
        for end in ("date", "time", "datetime", "timestamp", "ts")
    )
    + " orderedat purchasedat occurredat tdat orderpurchasetimestamp",
    "reviewtime reviewdate created createddate datecreated creationdate createdon dateadded",
    "paidat processedat day",
)
_ORDER = tiers(f"{_ids_of('order invoice basket transaction receipt')} order invoice")


def plain(name: str) -> str:
    """A name without case, spacing, RecBole's `:token` or a remark such as `(UTC)`."""
    name = re.sub(r":(token|float)(_seq)?$|\((utc|gmt|\d+)\)$", "", name.strip().casefold())
    return re.sub(r"[\W_]", "", name)


def usual(names: Sequence[str], role: Tiers) -> list[str]:
    """Those of `names` that are in the role's surest group."""
    plains = {name: plain(name) for name in names}
    return next((found for tier in role if (found := [name for name in names if plains[name] in tier])), [])


def lookup(names: Sequence[str], given: str) -> list[str]:
    """The columns that a user may mean by a name."""
    return [given] if given in names else [name for name in names if plain(given) == plain(name) != ""]


def find_one(table: Table, role: Tiers, what: str, fix: str) -> str | None:
    found = usual(list(table.columns), role)
    if len(found) > 1:
        raise InputError(f"{table.name} has several columns that could be the {what}: {listed(found)}. {fix}")
    return found[0] if found else None


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named."""

    user: Column
    item: Column
    time: Column
    order: Column

    def named_in(self, row: Sequence[str]) -> int:
        """How many of a log's columns a row names."""
        return sum(
            bool(usual(row, role) or (isinstance(given, str) and not given.isdigit() and lookup(row, given)))
            for given, role in ((self.user, USER), (self.item, ITEM), (self.time, TIME), (self.order, ()))
        )


@dataclass(frozen=True)
class Columns:
    user: str
    item: str
    time: tuple[str, ...]  # none, one, or a date and a time of day
    order: str | None

    @property
    def as_wanted(self) -> Wanted:
        return Wanted(self.user, self.item, "+".join(self.time) or NO_COLUMN, self.order)


def resolve(table: Table, sample: Sample, wanted: Wanted) -> Columns:
    user, item = _given(table, wanted.user, "--user-col"), _given(table, wanted.item, "--item-col")
    if table.headed:
        user, item = user or _required(table, USER, "user"), item or _required(table, ITEM, "item")
    elif not (user and item):
        user, item = _first_two(table, sample, user, item)
    for name in sorted(table.nested & {user, item}):
        raise InputError(
            f"The column {shown(name)} of {table.name} holds lists or objects, not ids. "
            "A log has a row for each item, as `explode` in pandas or Polars gives."
        )
    time = _time_columns(table, sample, wanted.time, taken=(user, item))
    if len({user, item, *time}) < 2 + len(time):
        raise InputError(
            f"The user, the item and the time need a column each, not {listed([user, item, *time])}."
        )
    return Columns(user, item, time, _given(table, wanted.order, "--order-col"))


def order_column(table: Table) -> str | None:
    """A column that --order-col could name."""
    return shopify.ORDER if shopify.is_orders(table) else next(iter(usual(list(table.columns), _ORDER)), None)


def _given(table: Table, given: Column, option: str) -> str | None:
    return None if given is None else given_column(table, given, option)


def given_column(table: Table, given: str | int, option: str) -> str:
    names = list(table.columns)
    if isinstance(given, str) and len(found := lookup(names, given)) == 1:
        return found[0]
    if re.fullmatch(r"[0-9]{1,9}", str(given)) and 1 <= int(given) <= len(names):
        return names[int(given) - 1]
    raise InputError(
        f"{table.name} has no single column {shown(str(given))}. Its columns are {listed(names)}. "
        f"Pass {option} with one of them, or with a position from 1."
    )


def _required(table: Table, role: Tiers, what: str) -> str:
    if found := find_one(table, role, what, f"Pass --{what}-col with one of them."):
        return found
    raise InputError(
        f"No column of {table.name} has a usual name for the {what}. Its columns are "
        f"{listed(list(table.columns))}. Pass --{what}-col with one of them. If these are not its columns, "
        "see --separator and --skip-rows."
    )


def _first_two(table: Table, sample: Sample, user: str | None, item: str | None) -> tuple[str, str]:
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


def _time_columns(table: Table, sample: Sample, given: Column, taken: tuple[str, ...]) -> tuple[str, ...]:
    if given is not None:
        whole = isinstance(given, int) or lookup(list(table.columns), given)
        if not whole and str(given).lower() == NO_COLUMN:
            return ()
        parts: Sequence[str | int] = [given] if whole else str(given).split("+", 1)
        return tuple(given_column(table, part, "--time-col") for part in parts)

    free = [name for name in table.columns if name not in taken]
    clocks = [name for name in free if sample[name] and all(map(is_clock, sample[name]))]
    free = [name for name in free if name not in clocks]
    timelike = [name for name in free if _mostly_dates(sample[name]) or _all_unix(sample[name])]
    found = usual(free, TIME) if table.headed else timelike
    if len(found) == 1:
        if len(clocks) == 1 and not any(":" in cell or is_number(cell) for cell in sample[found[0]]):
            return found[0], clocks[0]
        return (found[0],)

    # Going by the order of the rows, when the times are there under another name, would be a silent misread.
    hinted = [name for name in free if re.search(r"time|date(?!s)", plain(name)) or not table.headed]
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
