"""The table of items."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Self

import numpy as np

from asrep.data.attributes import Attribute, overlaid
from asrep.data.catalog import Catalog
from asrep.data.histories import Bools, Floats, Ints
from asrep.data.vocabulary import Vocabulary
from asrep.errors import InputError


@dataclass(frozen=True, eq=False)
class Items:
    """All that is known of the items apart from their events. Every column has a row for each of `ids`."""

    ids: Vocabulary
    titles: tuple[str, ...]  # "" where there is none
    attributes: Mapping[str, Attribute] = field(default_factory=dict)  # the catalogue's other columns
    content: Floats | None = None  # [items, features] text embeddings or ready-made vectors; zeros for none
    catalogued: Bools | None = None  # whether the latest catalogue has the item; None without a catalogue
    descriptions: tuple[str, ...] = ()  # the start of each; empty if no item has one

    @classmethod
    def of(cls, ids: Vocabulary, titles: tuple[str, ...] = ()) -> Self:
        """Items of which nothing is known but, perhaps, their titles."""
        return cls(ids, titles or ("",) * len(ids))

    def described(self, catalog: Catalog | None, *, content: bool = False, merge: bool = False) -> Self:
        """With what `catalog` says in place of what was known. Only with `content` is its text embedded.

        An item that the catalogue lacks keeps its title and content, and a column that it lacks stays too.
        With `merge`, every row and cell that it lacks keeps its value, and catalogued items stay so.
        """
        if catalog is None:
            return self
        listed = np.ones(len(catalog.items), bool)
        table = Items(catalog.items, catalog.titles, catalog.attributes, None, listed, catalog.descriptions)
        new = table.aligned(self.ids)
        titles, descriptions = _filled(new.titles, self.titles), _filled(new.descriptions, self.descriptions)
        vectors = catalog.vectors_for(self.ids, force_text=self.content is not None) if content else None
        attributes, catalogued = {**self.attributes, **new.attributes}, new.catalogued
        if merge:
            for name in self.attributes.keys() & new.attributes.keys():
                attributes[name] = overlaid(self.attributes[name], new.attributes[name])
            if vectors is not None and catalog.vectors is None:  # part of an item's text is no new text
                vectors *= np.array([bool(title) for title in new.titles])[:, None]
            catalogued = None if self.catalogued is None else self.catalogued | np.asarray(catalogued)
        return type(self)(self.ids, titles, attributes, self._content(vectors), catalogued, descriptions)

    def titled(self, other: "Items") -> Self:
        """With the titles of `other` for the items that have none."""
        if not any(other.titles):
            return self
        return replace(self, titles=_filled(self.titles, other.aligned(self.ids).titles))

    @property
    def texts(self) -> list[tuple[str, str]]:
        """The title and the description of each."""
        return list(zip_longest(self.titles, self.descriptions, fillvalue=""))

    def same_as(self, other: "Items") -> bool:
        """Whether the ids, texts and attributes are equal, and the same items are catalogued."""
        return (
            (self.ids, self.texts, self.attributes.keys())
            == (other.ids, other.texts, other.attributes.keys())
            and all(own.cells() == other.attributes[name].cells() for name, own in self.attributes.items())
            and np.array_equal(np.asarray(self.catalogued), np.asarray(other.catalogued))
        )

    def _content(self, given: Floats | None) -> Floats | None:
        """The vectors, replaced where `given` has others."""
        if given is None or self.content is None:
            return self.content if given is None else given
        if given.shape != self.content.shape:
            raise InputError(
                f"The catalogue gives {given.shape[1]} numbers an item, but the model was trained with "
                f"{self.content.shape[1]}. Use a catalogue with the same columns, or train afresh."
            )
        # Text embedded in other batches differs in its last bits, which is no reason to train.
        changed = given.any(1) & ~np.isclose(given, self.content, atol=1e-4).all(1)
        return np.where(np.expand_dims(changed, 1), given, self.content)

    def __len__(self) -> int:
        return len(self.ids)

    def aligned(self, ids: Vocabulary) -> Self:
        """The rows of these ids. One that is not here gets an empty row."""
        return self if ids == self.ids else self._rows(ids, self.ids.find(ids.ids))

    def first(self, count: int) -> Self:
        """The first `count` rows."""
        return self if count == len(self) else self._rows(Vocabulary(self.ids.ids[:count]), np.arange(count))

    def _rows(self, ids: Vocabulary, rows: Ints) -> Self:
        return type(self)(
            ids,
            tuple(map((*self.titles, "").__getitem__, rows.tolist())),
            {name: attribute.take(rows) for name, attribute in self.attributes.items()},
            None if self.content is None else self.content[rows] * (rows >= 0)[:, None],
            None if self.catalogued is None else self.catalogued[rows] & (rows >= 0),
            self.descriptions and tuple(map((*self.descriptions, "").__getitem__, rows.tolist())),
        )


def _filled(texts: tuple[str, ...], others: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(text or other for text, other in zip_longest(texts, others, fillvalue=""))
