"""The rule `filter`: conditions on the catalogue's columns."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any

import numpy as np

from asrep.answering.constraints import Constraints
from asrep.answering.rules.base import Rule, by_column
from asrep.data.attributes import NumberAttribute, TextAttribute
from asrep.data.histories import Bools, Ints
from asrep.errors import InputError

if TYPE_CHECKING:
    from asrep.answering.engine import Engine

MAX_VALUES = 1_000  # in one condition
_SHOWN = 10  # values, in an error
_TRUTHS = {True: ["true", "yes"], False: ["false", "no"]}
_FLAG = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*)", re.DOTALL)

Value = str | float | bool


class Filter(Rule):
    name, json_type, flag = "filter", dict[str, Any], "CONDITION"
    description = (
        'By catalogue column: a value, a list of values, or a mapping with "min", "max", "in" or "not".'
    )
    flag_help = "On a catalogue column, such as category=skirts, brand!=x or 'price<=50'. May be repeated."

    def __init__(self, value: object) -> None:
        given = by_column(self.name, value, '{"category": ["skirts"], "price": {"max": 50}}')
        self.conditions = [Condition(column, wanted) for column, wanted in given.items()]
        self.columns = given
        self.cost = sum(0.2 + (len(each.among or ()) + len(each.excluded)) / 100 for each in self.conditions)

    @classmethod
    def from_flags(cls, texts: list[str]) -> object:
        """Several values for one column with = mean any of them."""
        columns: dict[str, dict[str, Any]] = {}
        for text in texts:
            if not (match := _FLAG.fullmatch(text.strip())):
                raise InputError(
                    "--filter takes a column, one of = != < <= > >=, and a value, such as 'price<=50', "
                    f"not {text!r}."
                )
            name, sign, value = match.groups()
            column = columns.setdefault(
                next((c for c in columns if c.casefold() == name.casefold()), name), {}
            )
            if sign in ("=", "==", "!="):
                column.setdefault("not" if sign == "!=" else "in", []).append(value)
                continue
            try:
                number = float(value)
            except ValueError:
                raise InputError(
                    f"In --filter {text!r}, {sign} needs a number. Text takes = or !=."
                ) from None
            side, tightest, inward = ("max", min, -math.inf) if sign[0] == "<" else ("min", max, math.inf)
            number = number if sign.endswith("=") else math.nextafter(number, inward)
            column[side] = tightest(number, column.get(side, number))
        return columns

    def apply(self, constraints: Constraints, engine: "Engine") -> None:
        for condition in self.conditions:
            constraints.narrow(condition.met(engine, constraints.among))
            constraints.needs_attributes |= condition.needs_value


class Condition:
    """What one column of an item must meet. An item without a value meets only "not"."""

    def __init__(self, column: str, wanted: object) -> None:
        self.column = column
        if isinstance(wanted, list | str) or not isinstance(wanted, dict | Mapping):
            wanted = {"in": wanted}
        if not wanted or wanted.keys() - {"in", "not", "min", "max"}:
            raise self._fault(
                f'must be a value, a list, or have "min", "max", "in" or "not". It is {brief(wanted)}'
            )
        self.among = self._values(wanted["in"]) if "in" in wanted else None
        self.excluded = self._values(wanted["not"]) if "not" in wanted else []
        self.low, self.high = self._bound(wanted.get("min")), self._bound(wanted.get("max"))
        self.needs_value = (self.among, self.low, self.high) != (None, None, None)

    def _fault(self, what: str) -> InputError:
        return InputError(f"The condition on {brief(self.column)} {what}.")

    def _values(self, given: object) -> list[Value]:
        several = isinstance(given, list | Iterable) and not isinstance(given, str | bytes | Mapping)
        values = list(given) if several and isinstance(given, Iterable) else [given]
        if len(values) > MAX_VALUES:
            raise self._fault(f"may have at most {MAX_VALUES:,} values")
        return [
            each if isinstance(each, str | bool) else self._number(each, "text or a number")
            for each in values
        ]

    def _bound(self, given: object) -> float | None:
        return None if given is None else self._number(given, "a number as its min or max")

    def _number(self, given: object, expected: str) -> float:
        if (
            isinstance(given, int | float | np.number)
            and not isinstance(given, bool)
            and -1e308 < given < 1e308
        ):
            return float(given)
        raise self._fault(f"takes {expected}, not {brief(given)}")

    def met(self, engine: "Engine", items: Ints | None) -> Bools:
        """Which of `items`, or of the whole catalogue, meet it."""
        column = engine.column(self.column)
        if isinstance(column, NumberAttribute):
            return self._met_by_numbers(column.values if items is None else column.values[items])
        if float in map(type, (*(self.among or ()), *self.excluded, self.low, self.high)):
            numeric = [repr(name) for name, c in engine.attributes.items() if isinstance(c, NumberAttribute)]
            raise InputError(
                f"The column {brief(self.column)} holds text, so it cannot be compared with a number. Its "
                f"values include {', '.join(map(brief, column.labels[:_SHOWN]))}. Columns of numbers: "
                f"{', '.join(numeric) or 'none'}."
            )
        if self.among is None:
            return ~column.has_any(_found(column, self.excluded), items)
        mask = column.has_any(_found(column, self.among), items)
        return mask & ~column.has_any(_found(column, self.excluded), items) if self.excluded else mask

    def _met_by_numbers(self, values: np.ndarray) -> Bools:
        try:
            among, excluded = ([float(each) for each in given] for given in (self.among or (), self.excluded))
        except ValueError:
            known = values[np.isfinite(values)]
            span = f" from {known.min():g} to {known.max():g}" if len(known) else ""
            raise InputError(
                f"The column {brief(self.column)} holds numbers{span}, so it cannot be compared with "
                f'the text in {brief([*(self.among or ()), *self.excluded])}. Give numbers, or a "min" '
                'and a "max".'
            ) from None
        mask = np.ones(len(values), bool) if self.among is None else np.isin(values, among)
        if excluded:
            mask &= ~np.isin(values, excluded)
        if self.low is not None:
            mask &= values >= self.low
        if self.high is not None:
            mask &= values <= self.high
        return mask


def _found(column: TextAttribute, values: Sequence[Value]) -> list[int]:
    words = [
        word
        for each in values
        for word in (_TRUTHS[each] if isinstance(each, bool) else [str(each).strip().casefold()])
    ]
    return [index for index in column.values.find(words).tolist() if index >= 0]
