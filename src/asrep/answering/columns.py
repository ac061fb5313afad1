"""Rules applied to the columns of a model's catalogue."""

from collections.abc import Sequence
from reprlib import repr as brief

import numpy as np

from asrep.answering.rules import Condition, Rules, Value
from asrep.data.attributes import SEPARATOR, Attribute, NumberAttribute, TextAttribute
from asrep.data.histories import Bools, Ints
from asrep.data.items import Items
from asrep.errors import InputError
from asrep.runtime.caching import cached_property
from asrep.scoring.caps import Caps

_TITLE = "title"
_SHOWN = 10  # values, in an error
_TRUTHS = {True: ["true", "yes"], False: ["false", "no"]}


class Columns:
    """The attributes of the items, and their titles, by name in any case."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self._by_name = {name.casefold(): attribute for name, attribute in items.attributes.items()}

    @cached_property
    def _titles(self) -> TextAttribute:
        return TextAttribute.of([title.replace(SEPARATOR, " ") for title in self._items.titles])

    def find(self, name: str) -> Attribute:
        attribute = self._items.attributes.get(name) or self._by_name.get(name.strip().casefold())
        if attribute:
            return attribute
        titled = any(self._items.titles)
        if titled and name.casefold() == _TITLE:
            return self._titles
        choices = ", ".join(map(repr, [*self._items.attributes, *[_TITLE] * titled]))
        fix = "" if self._items.attributes else " To add some: asrep update MODEL --trend-only --catalog FILE"
        raise InputError(
            f"The model's catalogue has no column {brief(name)}. Columns: {choices or 'none'}.{fix}"
        )

    def meeting(self, conditions: Sequence[Condition], items: Ints | None = None) -> Bools:
        """Which of `items`, or of the whole catalogue, meet every condition.

        A missing value meets only "not".
        """
        mask = np.ones(len(self._items if items is None else items), bool)
        for condition in conditions:
            column = self.find(condition.column)
            if isinstance(column, NumberAttribute):
                _narrow_by_number(mask, column.values if items is None else column.values[items], condition)
            else:
                self._narrow_by_text(mask, column, condition, items)
        return mask

    def _narrow_by_text(
        self, mask: Bools, column: TextAttribute, condition: Condition, items: Ints | None
    ) -> None:
        given = *(condition.among or ()), *condition.excluded, condition.low, condition.high
        if float in map(type, given):
            numeric = [
                name for name, each in self._items.attributes.items() if isinstance(each, NumberAttribute)
            ]
            raise InputError(
                f"The column {brief(condition.column)} holds text, so it cannot be compared with a "
                "number. Its "
                f"values include {', '.join(map(brief, column.labels[:_SHOWN]))}. Columns of numbers: "
                f"{', '.join(map(repr, numeric)) or 'none'}."
            )
        if condition.among is not None:
            mask &= column.has_any(_found(column, condition.among), items)
        if condition.excluded:
            mask &= ~column.has_any(_found(column, condition.excluded), items)

    def caps(self, rules: Rules | None) -> Caps | None:
        if rules is None or not (rules.max_per or rules.max_repeats is not None):
            return None
        columns = [(self.find(name), limit) for name, limit in rules.max_per]
        return Caps(
            [(c.as_text if isinstance(c, NumberAttribute) else c, limit) for c, limit in columns],
            rules.max_repeats,
        )


def _found(column: TextAttribute, values: Sequence[Value]) -> list[int]:
    words = [
        word
        for each in values
        for word in (_TRUTHS[each] if isinstance(each, bool) else [str(each).strip().casefold()])
    ]
    return [index for index in column.values.find(words).tolist() if index >= 0]


def _narrow_by_number(mask: Bools, values: np.ndarray, condition: Condition) -> None:
    def numbers(given: Sequence[Value]) -> list[float]:
        try:
            return [float(each) for each in given]
        except ValueError:
            known = values[np.isfinite(values)]
            span = f" from {known.min():g} to {known.max():g}" if len(known) else ""
            raise InputError(
                f"The column {brief(condition.column)} holds numbers{span}, so it cannot be compared "
                "with the "
                f'text in {brief(list(given))}. Give numbers, or a "min" and a "max".'
            ) from None

    if condition.among is not None:
        mask &= np.isin(values, numbers(condition.among))
    if condition.excluded:
        mask &= ~np.isin(values, numbers(condition.excluded))
    if condition.low is not None:
        mask &= values >= condition.low
    if condition.high is not None:
        mask &= values <= condition.high
