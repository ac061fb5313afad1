"""A request's rules as a caller writes them, checked and put into one form. They are data, never code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from reprlib import repr as brief

import numpy as np

from asrep.errors import InputError

MAX_COLUMNS = 20  # in a filter, and in max_per
MAX_VALUES = 1_000  # in one condition

Value = str | float | bool
Filter = Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Condition:
    """What one column of an item must meet."""

    column: str
    among: tuple[Value, ...] | None = None
    excluded: tuple[Value, ...] = ()
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, slots=True)
class Rules:
    """Which items a list may hold, and how many of a kind."""

    conditions: tuple[Condition, ...] = ()
    max_per: tuple[tuple[str, int], ...] = ()
    max_repeats: int | None = None


def rules_of(
    filter: Filter | None, max_per: Mapping[str, int] | None, max_repeats: int | None
) -> Rules | None:
    """None where there are no rules. See `Recommender.recommend`."""
    if filter is None and max_per is None and max_repeats is None:
        return None
    conditions = _by_column("filter", filter, '{"category": ["skirts"], "price": {"max": 50}}')
    limits = _by_column("max_per", max_per, '{"category": 2}')
    return Rules(
        tuple([_condition(column, wanted) for column, wanted in conditions]),
        tuple([(column, whole_number("A limit in max_per", limit, 1)) for column, limit in limits]),
        None if max_repeats is None else whole_number("max_repeats", max_repeats, 0),
    )


def whole_number(name: str, value: object, least: int) -> int:
    """`value`, if it is a whole number from `least` up."""
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {brief(value)}.")
    return int(value)


def switch(name: str, value: object) -> bool | None:
    """`value`, if it is true, false or None. Text such as "no" would count as true."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral | np.bool_) and value in (0, 1):
        return bool(value)
    raise InputError(f"{name} must be True or False, not {brief(value)}.")


def _by_column(name: str, given: object, example: str) -> list[tuple[str, object]]:
    if given is None:
        return []
    if not isinstance(given, dict | Mapping) or not all(isinstance(column, str) for column in given):
        raise InputError(
            f"{name} maps the catalogue's columns to values, such as {example}, not {brief(given)}."
        )
    if len(given) > MAX_COLUMNS:
        raise InputError(f"{name} may name at most {MAX_COLUMNS} columns, not {len(given):,}.")
    return list(given.items())


def _condition(column: str, wanted: object) -> Condition:
    if isinstance(wanted, list | str) or not isinstance(wanted, dict | Mapping):
        return Condition(column, _values(column, wanted))
    if not wanted or wanted.keys() - {"in", "not", "min", "max"}:
        raise InputError(
            f'The condition on {brief(column)} must be a value, a list, or have "min", "max", "in" or "not". '
            f"It is {brief(wanted)}."
        )
    return Condition(
        column,
        _values(column, wanted["in"]) if "in" in wanted else None,
        _values(column, wanted["not"]) if "not" in wanted else (),
        _bound(column, wanted.get("min")),
        _bound(column, wanted.get("max")),
    )


def _values(column: str, given: object) -> tuple[Value, ...]:
    several = isinstance(given, list) or (
        isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    )
    values = list(given) if several and isinstance(given, Iterable) else [given]
    if len(values) > MAX_VALUES:
        raise InputError(f"The condition on {brief(column)} may have at most {MAX_VALUES:,} values.")
    return tuple(
        [
            each if isinstance(each, str | bool) else _number(column, each, "text or a number")
            for each in values
        ]
    )


def _bound(column: str, given: object) -> float | None:
    return None if given is None else _number(column, given, "a number as its min or max")


def _number(column: str, given: object, expected: str) -> float:
    if isinstance(given, int | float | np.number) and not isinstance(given, bool) and -1e308 < given < 1e308:
        return float(given)
    raise InputError(f"The condition on {brief(column)} takes {expected}, not {brief(given)}.")
