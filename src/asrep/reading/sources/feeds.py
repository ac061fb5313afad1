"""Product feeds in RSS or Atom, as shops make them for Google Merchant Center."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, iterparse

from asrep.errors import InputError
from asrep.reading.sources import delimited, text
from asrep.reading.sources.table import Session, Table, refuse_wide

_GOOGLE = "{http://base.google.com/ns/1.0}"
_STARTS = b"<?xml", b"<rss", b"<feed"
_PADDING = b"\xef\xbb\xbf \t\r\n"  # shops' plug-ins often print some ahead of the XML, which forbids it


def is_feed(path: Path, name: str) -> bool:
    """Whether a file is XML. A feed's address need not end in .xml."""
    with text.opened(path, name, "rb") as file:
        return path.suffix.lower() == ".xml" or file.read(1024).lstrip(_PADDING).startswith(_STARTS)


def open_feed(session: Session, path: Path, name: str) -> Table:
    """A row for each item or entry, and a column for each element within them."""
    products = list(_products(path, name))
    names = list(dict.fromkeys(column for product in products for column in product))
    if not names:
        raise InputError(
            f"{name} is XML, but not a feed with products in RSS <item> or Atom <entry> elements."
        )
    refuse_wide(name, len(names))
    rows = ([product.get(column, "") for column in names] for product in products)
    return delimited.table_of_rows(session, name, names, rows)


def _products(path: Path, name: str) -> Iterator[dict[str, str]]:
    try:
        with text.opened(path, name, "rb") as file:
            start = file.read(1024)
            file.seek(len(start) - len(start.lstrip(_PADDING)))
            for _, element in iterparse(file):
                if _local_name(element) in ("item", "entry") and len(element):
                    yield _cells(element)
                    element.clear()
    except DefusedXmlException as error:
        raise InputError(f"{name} declares XML entities, which are refused as unsafe.") from error
    except InputError:
        raise
    except (ParseError, ValueError, LookupError) as error:  # the last two for its declared encoding
        raise InputError(f"{name} is not valid XML, or is cut short: {error}.") from error


def _cells(product: Element) -> dict[str, str]:
    """Repeated elements make one cell of several values. Google's own, such as g:id, win over plain ones."""
    plain: dict[str, list[str]] = {}
    google: dict[str, list[str]] = {}
    for field in product:
        value = " ".join(" ".join(field.itertext()).split()) or field.get("href") or field.get("term")
        if value:
            cells = google if field.tag.startswith(_GOOGLE) else plain
            cells.setdefault(_local_name(field), []).append(value)
    return {column: "|".join(values) for column, values in (plain | google).items()}


def _local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]
