"""A catalogue's columns besides the id and the title, such as category, brand, price and stock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from asrep.data.histories import Ints
from asrep.data.vocabulary import Vocabulary

SEPARATOR = "|"  # between the values of a cell that has several, such as genres or tags


@dataclass(frozen=True, eq=False)
class NumberAttribute:
    """A column of numbers."""

    values: NDArray[np.float64]  # [items] NaN where missing

    def take(self, rows: Ints) -> Self:
        """The cells at `rows`; -1 gives a missing one."""
        return type(self)(np.append(self.values, np.nan)[rows])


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


Attribute = NumberAttribute | TextAttribute
