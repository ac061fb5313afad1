"""What is known of the items apart from their events: titles, other text, or ready-made vectors."""

import html
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from asrep.data import named
from asrep.data.attributes import Attribute
from asrep.data.columns import plain, tiers, usual
from asrep.data.embedding import embed
from asrep.data.events import Events
from asrep.data.histories import Floats
from asrep.data.id_lists import item_column, names_item
from asrep.data.rows import refuse_long_ids
from asrep.data.tables.sources import open_tables
from asrep.data.tables.table import Form, Session, Table, listed, open_session, reading, shown, trimmed
from asrep.data.times import is_number
from asrep.data.vocabulary import Vocabulary
from asrep.errors import InputError

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_TITLE = tiers(
    "title producttitle itemtitle movietitle booktitle",
    "name productname prodname itemname lineitemname displayname label",
    "description productdescription itemdescription text",
)
_DETAIL = re.compile(
    r"categor|genre|brand|vendor|descr|^(product)?type$|^(tags|class|text|bodyhtml|summary)$"
)
_VECTOR = tiers("vector vectors embedding embeddings emb itememb itemembedding features")
_COMPONENT = re.compile(r"(|[vedfx]|dim|emb|embedding|vec|vector|feat|feature|column)(\d{1,9})")
_TOTAL = "'(?i)(grand )?totals?:?'"  # a spreadsheet's last row, which must not be recommended
_MAX_TEXT = 2_000  # characters; text models read less than this


@dataclass(frozen=True, eq=False)
class Catalog:
    items: Vocabulary
    titles: tuple[str, ...] = field(repr=False)  # "" where missing
    texts: tuple[str, ...] | None = field(default=None, repr=False)  # to embed, if more than the titles
    vectors: Floats | None = field(default=None, repr=False)  # [items, features] ready-made, in place of text
    text_model: str = TEXT_MODEL
    attributes: Mapping[str, Attribute] = field(default_factory=dict, repr=False)  # the other columns
    notes: tuple[str, ...] = ()  # what the user should know of how the catalogue was understood

    def vectors_for(self, items: Vocabulary) -> Floats | None:
        """[items, features], with zeros for an item without content. None if no item has any."""
        rows = self.items.find(items.ids)
        if not np.any(rows >= 0) or self._content is None:
            return None
        vectors = self._content[rows]
        vectors[rows < 0] = 0
        return vectors if vectors.any() else None

    @cached_property
    def _content(self) -> Floats | None:
        if self.vectors is not None:
            return self.vectors
        texts = self.texts or self.titles
        distinct = Vocabulary(tuple(sorted(set(texts) - {""})))
        if not distinct:
            return None
        vectors = embed(distinct.ids, self.text_model)
        return np.vstack([vectors, np.zeros_like(vectors[:1])])[distinct.find(texts)]  # -1 finds the zeros


def read_catalog(source: object, *, text_model: str | None = None, log: Events | None = None) -> Catalog:
    """Read a table of items, or the titles of "beauty" or "movietweetings".

    With the `log` that it describes, a column of the same name as the log's items is the item's, and a
    catalogue that has none of the log's items is refused.
    """
    name = named.name_of(source)
    if name == "beauty":
        catalog = _beauty()
    elif name == "phones":
        raise InputError("No titles are published for the items of phones.")
    else:
        preferred = str(log.reading.get("item_col", "")) if log else None
        catalog = _read(named.fetch(name, "movies.dat") if name else source, preferred)
    if log and not np.any(catalog.items.find(log.items.ids) >= 0):
        raise InputError(
            f"The catalogue has none of the log's items. Its ids are like {listed(catalog.items.ids[:3])}, "
            f"and the log's like {listed(log.items.ids[:3])}."
        )
    return replace(catalog, text_model=text_model or TEXT_MODEL)


def _beauty() -> Catalog:
    """The titles come from another project, with its own numbers. The two meet in Amazon's ids."""
    ours, theirs = (
        json.loads(named.fetch("beauty", file).read_bytes()) for file in ("imap.json", "item_id_to_int.json")
    )
    products = _read(named.fetch("beauty", "products_lookup.csv"), "global_product_id")
    by_number = dict(zip(products.items.ids, products.titles, strict=True))
    titles = dict(
        sorted((str(item), by_number.get(str(theirs.get(asin)), "")) for asin, item in ours.items())
    )
    return Catalog(Vocabulary(tuple(titles)), tuple(titles.values()))


def _read(source: object, preferred: str | None) -> Catalog:
    with open_session() as session:
        tables = list(open_tables(session, source, Form(named=partial(names_item, preferred=preferred))))
        selects = [_select(session, table, preferred) for table in tables]
        name = tables[0].name
        with reading(name):
            session.run(
                f"CREATE TABLE items AS FROM ({' UNION ALL '.join(selects)}) "
                f"WHERE id IS NOT NULL AND NOT (title IS NULL AND regexp_full_match(id, {_TOTAL}))"
            )
        refuse_long_ids(session, "items", item_column(tables[0], preferred))
        # An item may have many rows, as when the log is its own catalogue. Its commonest text wins.
        rows = session.rows(
            "SELECT id, coalesce(title, ''), details FROM (SELECT id, title, details, count(*) AS n "
            "FROM items GROUP BY ALL) QUALIFY row_number() OVER "
            "(PARTITION BY id ORDER BY title IS NULL, n DESC, title, details) = 1 ORDER BY id"
        )
        if not rows:
            raise InputError(f"{name} has no items.")
        items = Vocabulary(tuple(row[0] for row in rows))
        vectors = _vectors(session, items, name)
    titles = tuple(" ".join(row[1].split()) for row in rows)
    return Catalog(items, titles, tuple(map(_prose, titles, (row[2] for row in rows))), vectors)


def _select(session: Session, table: Table, preferred: str | None) -> str:
    """SQL for the columns id, title, details and vector."""
    key = item_column(table, preferred)
    sample = session.sample(table)
    others = [name for name in table.columns if name != key]
    vector = _vector_columns(others, sample)
    worded = [name for name in others if name not in vector and not all(map(is_number, sample[name] or [""]))]
    title = usual(others, _TITLE)[:1] or usual([key], _TITLE)
    details = [name for name in worded if _DETAIL.search(plain(name))]
    if not title and (len(others) == 1 or not table.headed):
        title, details = worded[:1], worded[1:]
    if others and not (title or details or vector):
        raise InputError(
            f"{table.name} has no column with a usual name for content, among {listed(others)}. "
            "Name them 'title', 'description', 'category', 'brand' or 'vector'."
        )

    def text(name: str) -> str:
        return trimmed(table.columns[name])

    numbers = [table.columns[name] for name in vector]
    if len(numbers) > 1:  # a comma in a single number is its decimal point
        numbers = [f"replace({number}, ',', '.')" for number in numbers]
    details = sorted(
        set(details) - set(title), key=lambda name: ("descr" in plain(name) or "body" in plain(name), name)
    )
    return (
        f"SELECT {text(key)} AS id, {text(title[0]) if title else 'NULL::VARCHAR'} AS title, "
        f"concat_ws('. ', {', '.join(map(text, details)) or 'NULL'}) AS details, "
        f"concat_ws(' ', {', '.join(numbers) or 'NULL'}) AS vector "
        f"FROM {table.source}"
    )


def _vector_columns(names: Sequence[str], sample: dict[str, list[str]]) -> list[str]:
    """One column that holds whole vectors, or one column for each component."""
    for name in usual(names, _VECTOR):
        # Amazon's "features" are sentences.
        if plain(name) != "features" or re.search(r"^[\[\s]*-?\d*\.\d", "".join(sample[name][:1])):
            return [name]
    # One number in the column is enough, so that a faulty cell is refused and does not hide its column.
    places = {
        name: int(match[2])
        for name in names
        if (match := _COMPONENT.fullmatch(plain(name)))
        and any(is_number(cell.replace(",", ".")) for cell in sample[name])
    }
    return sorted(places, key=places.__getitem__) if len(places) > 1 else []


def _vectors(session: Session, items: Vocabulary, name: str) -> Floats | None:
    rows = session.rows(
        r"SELECT DISTINCT id, vector FROM items WHERE regexp_matches(vector, '[^\s\[\]]') ORDER BY id"
    )
    vectors = None
    for place, (row, (item, text)) in enumerate(zip(items.find(item for item, _ in rows), rows, strict=True)):
        fault = f"In {name}, the vector of {shown(item)}"
        try:
            values = np.array(re.sub("[,;|]", " ", text.strip("[]{}() ")).split(), np.float64)
        except ValueError as error:
            raise InputError(f"{fault} is not a list of numbers: {shown(text)}") from error
        if vectors is None:
            vectors = np.zeros((len(items), len(values)), np.float32)
        if len(values) != vectors.shape[1]:
            raise InputError(f"{fault} has {len(values)} numbers, and those before it {vectors.shape[1]}.")
        if not np.all(np.abs(values) <= np.finfo(np.float32).max):
            raise InputError(f"{fault} has a number that is NaN or infinite.")
        if place and rows[place - 1][0] == item:
            raise InputError(f"{fault} is given twice, with different numbers.")
        vectors[row] = values
    return vectors


def _prose(title: str, details: str) -> str:
    """An item's text without the marks of HTML and of lists, which mean nothing to a text model."""
    details = re.sub(r'[\[\]"]', " ", details).replace("|", ", ")
    parts = (html.unescape(re.sub("<[^<>]*>", " ", part[: 10 * _MAX_TEXT])) for part in (title, details))
    return ". ".join(filter(None, (" ".join(part.split()) for part in parts)))[:_MAX_TEXT]
