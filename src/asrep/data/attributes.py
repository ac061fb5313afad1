"""A catalogue's columns besides the id and the title, such as category, brand, price and stock."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from asrep.data.histories import Bools, Ints
from asrep.data.vocabulary import Vocabulary
from asrep.runtime.caching import cached_property

SEPARATOR = "|"  # between the values of a cell that has several, such as genres or tags


@dataclass(frozen=True, eq=False)
class NumberAttribute:
    """A column of numbers."""

    values: NDArray[np.float64]  # [items] NaN where missing

    def take(self, rows: Ints) -> Self:
        """The cells at `rows`; -1 gives a missing one."""
        return type(self)(np.append(self.values, np.nan)[rows])

    def cells(self) -> list[float | None]:
        """One for each item; None where missing."""
        return [None if math.isnan(value) else value for value in self.values.tolist()]

    @cached_property
    def as_text(self) -> "TextAttribute":
        """Each distinct number as a category."""
        known = np.isfinite(self.values)
        numbers, codes = np.unique(np.where(known, self.values, 0), return_inverse=True)
        labels = tuple(repr(number).removesuffix(".0") for number in numbers.tolist())
        return TextAttribute(labels, np.where(known, codes, -1).astype(np.int32))


@dataclass(frozen=True, eq=False)
class TextAttribute:
    """A column of text, in which each distinct cell is held once."""

    labels: tuple[str, ...]  # the distinct cells
    codes: NDArray[np.int32]  # [items] indices into `labels`; -1 where missing

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        """From one text an item, "" where missing."""
        labels = Vocabulary(tuple(sorted(set(cells) - {""})))
        return cls(labels.ids, labels.find(cells).astype(np.int32))

    def take(self, rows: Ints) -> Self:
        """The cells at `rows`; -1 gives a missing one."""
        return type(self)(self.labels, np.append(self.codes, np.int32(-1))[rows])

    def cells(self) -> list[str | None]:
        """One for each item; None where missing."""
        return [self.labels[code] if code >= 0 else None for code in self.codes.tolist()]

    @cached_property
    def values(self) -> Vocabulary:
        """The distinct single values of the cells, in lower case."""
        return Vocabulary(()).extended(
            part for label in self.labels for part in label.casefold().split(SEPARATOR)
        )

    @cached_property
    def _values_by_cell(self) -> list[list[int]]:
        """With an empty entry at the end, for the code -1."""
        return [*(self.values.find(label.casefold().split(SEPARATOR)).tolist() for label in self.labels), []]

    @cached_property
    def _cells_by_value(self) -> list[list[int]]:
        cells: list[list[int]] = [[] for _ in self.values.ids]
        for cell, values in enumerate(self._values_by_cell):
            for value in values:
                cells[value].append(cell)
        return cells

    @cached_property
    def _indices(self) -> Ints:
        return self.codes.astype(np.int64)  # NumPy would convert them on every lookup

    def values_of(self, items: Ints) -> list[list[int]]:
        """For each item, its indices into `values`."""
        return [self._values_by_cell[code] for code in self.codes[items].tolist()]

    def has_any(self, values: Iterable[int], items: Ints | None = None) -> Bools:
        """Whether each of `items`, or each item at all, has one of these indices into `values`."""
        cells = np.zeros(len(self.labels) + 1, bool)
        cells[[cell for value in values for cell in self._cells_by_value[value]]] = True
        return cells.take(self._indices if items is None else self._indices[items], mode="wrap")


Attribute = NumberAttribute | TextAttribute


def overlaid(old: Attribute, new: Attribute) -> Attribute:
    """`new`, with the cells of `old` where it has none. If either holds text, so does the result."""
    if isinstance(old, NumberAttribute) and isinstance(new, NumberAttribute):
        return replace(old, values=np.where(np.isnan(new.values), old.values, new.values))
    below, above = (each.as_text if isinstance(each, NumberAttribute) else each for each in (old, new))
    return TextAttribute.of([a or b or "" for a, b in zip(above.cells(), below.cells(), strict=True)])
