"""Items as the page shows them: with a price, a category and a picture, where the catalogue has those."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from asrep.answering.entries import cells_of
from asrep.data.attributes import SEPARATOR, Attribute, NumberAttribute, TextAttribute
from asrep.snapshot import Snapshot

# Usual names of columns, surest first.
_PRICE = (
    r"^(unit|variant|regular|retail|list)?.?price$",
    r"^(?!.*(compare|cost|purchase|buy|wholesale|tier|band|level))"
    r".*(price|preis|prijs|prix|precio|preço|prezzo|цена|价格|価格)",
)
_CATEGORY = r"^categor(y|ies)$", r"^(product.?)?type$", r"[ck]at[eé]gor(?!.*id$)", r"genre|department|class"
_IMAGE = r"^(main.?)?image.?(link|url|src)?$", r"image|img|photo|picture|thumb|poster|cover|bild"
_ADDRESS = re.compile(r"(https?:)?//[^/\s]", re.IGNORECASE)
_IMAGE_FILE = re.compile(r"\.(jpe?g|png|webp|avif|gif|svg)($|[?|])", re.IGNORECASE)
_SAMPLE = 20  # distinct cells that show what a column holds


@dataclass(frozen=True, slots=True)
class Card:
    """What a shopper sees of an item."""

    item: str
    title: str | None
    price: float | None
    category: str | None
    image: str | None  # its address on the web


def cards_of(snapshot: Snapshot, ids: Iterable[str]) -> list[Card]:
    """One for each distinct id that the model knows."""
    items = snapshot.items.find(dict.fromkeys(ids))
    items, attributes = items[items >= 0], snapshot.item_table.attributes
    numbers = {name: column for name, column in attributes.items() if isinstance(column, NumberAttribute)}
    texts = {name: column for name, column in attributes.items() if isinstance(column, TextAttribute)}
    links = {name: column for name, column in texts.items() if holds_addresses(column)}
    words = {name: column for name, column in texts.items() if name not in links}
    files = (column for column in links.values() if _mostly(_IMAGE_FILE.search, column))
    columns = _named(numbers, _PRICE), _named(words, _CATEGORY), _named(links, _IMAGE) or next(files, None)
    cells = ([None] * len(items) if column is None else cells_of(column, items) for column in columns)
    return [
        Card(snapshot.items.ids[item], snapshot.titles[item] or None, price, category, _first_address(image))
        for item, price, category, image in zip(items.tolist(), *cells, strict=True)
    ]


def holds_addresses(column: TextAttribute) -> bool:
    """Whether its cells are addresses on the web."""
    return _mostly(_ADDRESS.match, column)


def _mostly(test: Callable[[str], object], column: TextAttribute) -> bool:
    sample = column.labels[:: len(column.labels) // _SAMPLE + 1]
    return 2 * sum(bool(test(label)) for label in sample) >= len(sample) > 0


def _named(columns: Mapping[str, Attribute], names: Iterable[str]) -> Attribute | None:
    found = (columns[name] for usual in names for name in columns if re.search(usual, name, re.IGNORECASE))
    return next(found, None)


def _first_address(cell: str | None) -> str | None:
    return next(filter(_ADDRESS.match, (cell or "").split(SEPARATOR)), None)
