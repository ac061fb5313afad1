"""The users' own ids, numbered."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Self

import numpy as np

from asrep.data.histories import Ints
from asrep.runtime.caching import cached_property


@dataclass(frozen=True)
class Vocabulary:
    """Distinct ids; an id's index is its place in `ids`."""

    ids: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} ids)"

    @cached_property
    def _indices(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self)), strict=True))

    def find(self, ids: Iterable[str]) -> Ints:
        """The index of each id, or -1 for one that is not here."""
        return np.fromiter(map(self._indices.get, ids, repeat(-1)), np.int64)

    def take(self, indices: Ints) -> Self:
        return type(self)(tuple(map(self.ids.__getitem__, indices.tolist())))

    def extended(self, ids: Iterable[str]) -> Self:
        """With the new ones among `ids` at the end, so that every index stays valid."""
        return type(self)(tuple(dict.fromkeys((*self.ids, *ids))))
