"""What is known of the items apart from their events: titles, attributes, text or ready-made vectors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from asrep.data.attributes import Attribute
from asrep.data.histories import Floats
from asrep.data.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False, repr=False)
class Catalog:
    """A table of items, once read."""

    items: Vocabulary
    titles: tuple[str, ...]  # "" where missing
    descriptions: tuple[str, ...] = ()  # as `Items.descriptions`
    attributes: Mapping[str, Attribute] = field(default_factory=dict)  # the other columns
    vectors: Floats | None = None  # [items, features] ready-made, in place of a text model's
    texts: tuple[str, ...] = ()  # what a text model reads of each item
    text_model: str | None = None
    embedded: Callable[[], Floats | None] = lambda: None  # gives the text model's vectors
    embeds_text: bool = False  # whether a new model gets those
    notes: tuple[str, ...] = ()  # what the user should know of how the catalogue was understood

    def vectors_for(self, items: Vocabulary, *, force_text: bool = False) -> Floats | None:
        """[items, features], with zeros for an item without content. None if no item has any.

        `force_text` embeds whatever text there is, as a model that was trained on text vectors needs.
        """
        rows, content = self.items.find(items.ids), self.vectors
        if content is None and (force_text or self.embeds_text) and (rows >= 0).any():
            content = self.embedded()
        vectors = None if content is None else content[rows] * (rows >= 0)[:, None]
        return vectors if vectors is not None and vectors.any() else None
