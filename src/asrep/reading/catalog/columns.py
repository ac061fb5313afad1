"""What each column of a catalogue holds: the title, more text, a vector or an attribute."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asrep.reading.log.columns import FirstRows
from asrep.reading.sources.column_names import TIME, USER, lookup, match_names, name_tiers, normalised
from asrep.reading.sources.table import Table
from asrep.reading.sources.times import is_number

TITLE = name_tiers(
    "title producttitle itemtitle movietitle booktitle",
    "name productname prodname itemname lineitemname displayname label",
    "description productdescription itemdescription text",
)
_DESCRIPTION = re.compile(r"descr|desc$|^(text|bodyhtml|summary)$")
_DETAIL = re.compile(r"categor|genre|brand|vendor|^(product)?type(name)?$|^(tags|class)$")
_VECTOR = name_tiers("vector vectors embedding embeddings emb itememb itemembedding features")
_COMPONENT = re.compile(r"(|[vedfx]|dim|emb|embedding|vec|vector|feat|feature|column)(\d{1,9})")
_CODE = re.compile(
    r"id|no|nr|key|sku|asin|ean|upc|gtin|isbn|zip|handle|department|group|\w*(code|class|category)"
    r"|(category|brand|product|item|group|parent|vendor|seller)id"
)
_OF_AN_EVENT = re.compile(
    r"(order|invoice|basket|transaction|receipt|session)(id|no|number)?|(lineitem)?(quantity|qty)"
    r"|event|(event|action|behaviou?r)(type|name)|action"
)


@dataclass(frozen=True)
class Roles:
    """The columns of one table of a catalogue, by what they hold."""

    key: str
    title: str | None
    details: list[str]  # text that follows the title, for a text model
    descriptions: list[str]  # those of the details that are prose
    vector: list[str]  # one column of whole vectors, or one for each component
    attributes: list[str]  # the best filled first
    store_view: str | None  # Magento's; it is empty on an item's default row
    from_log: bool  # whether the table has a column of users


def find_roles(
    table: Table, sample: FirstRows, key: str, log_reading: Mapping[str, object], *, partial: bool
) -> Roles:
    """`log_reading` is `Events.reading` of the log that the catalogue describes.

    A `partial` table changes some cells of a catalogue. It need have no titles, so none is guessed.
    """
    others = [name for name in table.columns if name != key]
    of_events = _event_columns(others, log_reading) if table.headed else set()
    vector = _vector_columns(others, sample)
    worded = [name for name in others if name not in vector and not all(map(is_number, sample[name] or [""]))]
    titles = TITLE[:2] if partial else TITLE
    title = match_names([key], TITLE[:1]) or match_names(others, titles)[:1] or match_names([key], titles)
    details = [name for name in worded if _is_description(name) or _DETAIL.search(normalised(name))]
    if not title and not table.headed:
        title, details = worded[:1], worded[1:]
    elif not (title or details or partial) and len(others) == 1 and worded:
        title, details = (worded, []) if _could_be_titles(worded[0], sample[worded[0]]) else ([], worded)
    details = sorted(
        set(details) - {*title, *of_events},
        key=lambda name: (bool(re.search("desc|body", normalised(name))), name),
    )
    store_view = next(iter(lookup(others, "store_view_code")), None)
    taken = {*title, *vector, *of_events, store_view}
    attributes = [name for name in others if name not in taken and not _is_description(name)]
    return Roles(
        key=key,
        title=next(iter(title), None),
        details=details,
        descriptions=list(filter(_is_description, details)),
        vector=vector,
        attributes=sorted(attributes, key=lambda name: not sample[name]),
        store_view=store_view,
        from_log=bool(of_events),
    )


def last_word(name: str) -> str:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r":(token|float)(_seq)?$", "", name))
    return words[-1].lower() if words else ""


def is_code(name: str) -> bool:
    """Whether a column's name says that its numbers are labels, as in `category_id` or `PRODUCT_SUBCLASS`."""
    return _CODE.fullmatch(last_word(name)) is not None


def _could_be_titles(name: str, cells: list[str]) -> bool:
    """Titles have letters, and differ from item to item."""
    worded = {cell for cell in cells if any(map(str.isalpha, cell))}
    return 2 * len(worded) > len(cells) and not re.search(
        "price|cost|stock|avail|colou?r|size", normalised(name)
    )


def _is_description(name: str) -> bool:
    return _DESCRIPTION.search(normalised(name)) is not None


def _event_columns(names: Sequence[str], log_reading: Mapping[str, object]) -> set[str]:
    """If the table is a log, its columns of users, times, orders, quantities and types of event."""

    def named(option: str) -> list[str]:
        given = log_reading.get(option)
        parts = [given, *given.split("+")] if isinstance(given, str) else []
        return [name for part in parts for name in lookup(names, part)]

    users = named("user_col") or match_names(names, USER)
    if not users:
        return set()
    found = [name for role in ("time", "order", "quantity", "type") for name in named(f"{role}_col")]
    return {
        *users,
        *found,
        *match_names(names, TIME),
        *(n for n in names if _OF_AN_EVENT.fullmatch(normalised(n))),
    }


def _vector_columns(names: Sequence[str], sample: FirstRows) -> list[str]:
    for name in match_names(names, _VECTOR):
        # Amazon's "features" are sentences.
        if normalised(name) != "features" or re.search(r"^[\[\s]*-?\d*\.\d", "".join(sample[name][:1])):
            return [name]
    # One number in the column is enough, so that a faulty cell is refused and does not hide its column.
    places = {
        name: int(match[2])
        for name in names
        if (match := _COMPONENT.fullmatch(normalised(name)))
        and any(is_number(cell.replace(",", ".")) for cell in sample[name])
    }
    return sorted(places, key=places.__getitem__) if len(places) > 1 else []
