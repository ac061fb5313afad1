"""What is known of the items apart from their events: titles, attributes, text or ready-made vectors."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from asrep.data.attributes import Attribute
from asrep.data.embedding import can_embed, embed
from asrep.data.histories import Floats
from asrep.data.vocabulary import Vocabulary
from asrep.runtime.caching import cached_property

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True, eq=False)
class Catalog:
    """A table of items, once read."""

    items: Vocabulary
    titles: tuple[str, ...] = field(repr=False)  # "" where missing
    texts: tuple[str, ...] | None = field(default=None, repr=False)  # to embed, if more than the titles
    vectors: Floats | None = field(default=None, repr=False)  # [items, features] ready-made, in place of text
    text_model: str = TEXT_MODEL
    attributes: Mapping[str, Attribute] = field(default_factory=dict, repr=False)  # the other columns
    notes: tuple[str, ...] = ()  # what the user should know of how the catalogue was understood
    descriptions: tuple[str, ...] = field(default=(), repr=False)  # as `Items.descriptions`
    text_model_named: bool = False  # by the user, who is then owed an error if it cannot run
    device: str | None = None  # for the text model; None lets it choose

    @property
    def has_prose(self) -> bool:
        """Whether there are titles or descriptions. Categories alone need no text model."""
        return any(self.descriptions) or any(self.titles)

    @property
    def embeds_text(self) -> bool:
        """Whether `vectors_for` runs the text model without being forced to."""
        return self.vectors is None and self.has_prose and (self.text_model_named or can_embed())

    def vectors_for(self, items: Vocabulary, *, force_text: bool = False) -> Floats | None:
        """[items, features], with zeros for an item without content. None if no item has any.

        `force_text` embeds whatever text there is, as a model that was trained on text vectors needs.
        """
        rows = self.items.find(items.ids)
        if not np.any(rows >= 0):
            return None
        content = self.vectors
        if content is None and (force_text or self.embeds_text):
            content = self._embedded
        if content is None:
            return None
        vectors = content[rows]
        vectors[rows < 0] = 0
        return vectors if vectors.any() else None

    @cached_property
    def _embedded(self) -> Floats | None:
        texts = self.texts or self.titles
        distinct = Vocabulary(tuple(sorted(set(texts) - {""})))
        if not distinct:
            return None
        vectors = embed(distinct.ids, self.text_model, self.device)
        return np.vstack([vectors, np.zeros_like(vectors[:1])])[distinct.find(texts)]  # -1 finds the zeros
