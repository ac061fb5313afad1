"""From a catalogue's columns of text to attributes: one number or text for each item."""

import json
import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from asrep.data.attributes import SEPARATOR, Attribute, NumberAttribute, TextAttribute
from asrep.reading.catalog.columns import is_code, last_word
from asrep.reading.sources.numbers import AMBIGUOUS, DECIMAL_COMMA, NO_NUMBER, as_number, matches
from asrep.reading.sources.table import Session, listed, literal, shown

_MAX_LABEL = 100  # characters; a column whose values are longer on average is free text
_MIN_AGREEMENT = 1 / 3  # see `_varies`
_CURRENCY = r"(?i:[a-z]{0,2}\p{Sc}|usd|eur|gbp|jpy|cny|inr|chf|[cn][az]d|aud|brl|pln|[sn][eo]k|dkk|kr\.?|zł)"
_CURRENCY_OR_GAP = rf"^{_CURRENCY}|{_CURRENCY}$|[\s\x{{a0}}\x{{202f}}'\x{{2019}}]"
_GROUPED = r"[^\d]*\d{1,3}([^\d]\d{3})*([.,]\d+)?[^\d]*|\S+\s\D+|\D+\s\S+|\S+"  # unlike the sizes "38 40"
_AMOUNT = re.compile(r"price|cost|stock|inventory|qty|quantity|weight|rating", re.IGNORECASE)
_COMMA_LISTS = {"tags", "categories", "genres", "keywords", "labels", "collections"}
_ENTRY = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,\[\]]+))""")


def read_attributes(
    session: Session, columns: Mapping[str, str], known: Mapping[str, Attribute], *, is_log: bool
) -> tuple[dict[str, Attribute], list[str]]:
    """The attributes of the items in the order of their ids, and notes on them.

    `columns` gives each one's place in the table `items`. Of an item's rows, the commonest value wins.
    A column that is `known` keeps its kind, which a few rows could not show.
    """
    session.run("CREATE TABLE ids AS SELECT DISTINCT id FROM items ORDER BY id")
    [(count,)] = session.rows("SELECT count(*) FROM ids")
    attributes: dict[str, Attribute] = {}
    notes: list[str] = []
    varying = []
    for name, column in columns.items():
        session.run(
            f"CREATE OR REPLACE TABLE counts AS SELECT id, {column} AS cell, store_view, count(*) AS n "
            f"FROM items WHERE {column} IS NOT NULL GROUP BY ALL"
        )
        if is_log and _varies(session):
            varying.append(name)
            continue
        session.run(
            "CREATE OR REPLACE TABLE cells AS SELECT ids.rowid AS place, cell FROM counts JOIN ids "
            "USING (id) QUALIFY row_number() OVER (PARTITION BY id ORDER BY store_view, n DESC, cell) = 1"
        )
        stored = known.get(name)
        is_text = isinstance(stored, TextAttribute) or (stored is None and is_code(name))
        numbers = None if is_text else _numbers(session, name, count, notes, sure=stored is not None)
        if numbers is not None:
            attributes[name] = NumberAttribute(numbers)
        elif text := _text(session, name, count):
            attributes[name] = text
    if varying:
        notes.append(f"These columns vary within an item, so they are not its attributes: {listed(varying)}.")
    return attributes, notes


def _varies(session: Session) -> bool:
    """Whether a log's column describes the event, as the buyer's country does, and not the item.

    A price changes now and then, and most buyers may be of one country. So an item's rows must agree with
    each other clearly more often than the rows of all items do.
    """

    def agreement(counts: str) -> float | None:
        groups = f"SELECT max(n) AS most, sum(n) AS n FROM {counts} GROUP BY id"
        [(share,)] = session.rows(f"SELECT sum(most - 1) / nullif(sum(n - 1), 0) FROM ({groups})")
        return None if share is None else float(share)

    within = agreement("counts")
    overall = agreement("(SELECT '' AS id, sum(n) AS n FROM counts GROUP BY cell)") or 0
    return within is not None and within - overall < _MIN_AGREEMENT * (1 - overall)


def _numbers(
    session: Session, name: str, count: int, notes: list[str], *, sure: bool
) -> NDArray[np.float64] | None:
    """None unless the column holds amounts, or is `sure` to. Codes, such as 0042, are not amounts."""
    bare = f"regexp_replace(cell, {literal(_CURRENCY_OR_GAP)}, '', 'g')"
    cells = (
        f"(SELECT place, cell, if({matches('cell', _GROUPED)}, {bare}, cell) AS bare FROM cells "
        f"WHERE NOT {matches('cell', NO_NUMBER)})"
    )
    code, point = r"0\d+|\d{16,}|\+\d+|.*\d_\d.*", r".*\.(\d\d?|\d{4,})|.*[$£].*"
    [(coded, commas, points, ambiguous)] = session.rows(
        f"SELECT bool_or({matches('bare', code)}), bool_or({matches('bare', DECIMAL_COMMA)}), "
        f"bool_or({matches('cell', point)}), min(cell) FILTER ({matches('bare', AMBIGUOUS)}) FROM {cells}"
    )
    if coded and not (sure or _AMOUNT.search(name)):
        return None
    number = as_number("bare", "," if commas and not points else ".")
    places, texts, found = session.arrays(
        f"SELECT place, cell, coalesce({number}, 'NaN'::DOUBLE) FROM {cells} ORDER BY place"
    )
    read = np.isfinite(found)
    # "Call us" leaves a price a number, but "XL" among the sizes 38 and 40 makes them text.
    if not sure and (not read.any() or read.mean() < (0.5 if _AMOUNT.search(name) else 0.98)):
        return None
    if not read.all():
        notes.append(
            f"In the catalogue's column {shown(name)}, values such as {shown(texts[~read][0])} are not "
            f"numbers and count as missing: {np.sum(~read):,}."
        )
    if ambiguous and commas == points:
        notes.append(
            f"In the catalogue's column {shown(name)}, the comma of {shown(ambiguous)} was read as a "
            "thousands separator."
        )
    values = np.full(count, np.nan)
    values[places[read]] = found[read]
    return values


def _text(session: Session, name: str, count: int) -> TextAttribute | None:
    """None for a column of free text or of objects, and for an empty one."""
    places, cells = session.arrays("FROM cells")
    distinct = set(cells)
    if any(re.match(r"[\[\s]*\{\s*[\"'}]", cell) for cell in distinct):
        return None
    bracketed = all(cell[0] + cell[-1] == "[]" for cell in distinct if not re.fullmatch(NO_NUMBER, cell))
    commas = last_word(name) in _COMMA_LISTS and not any(SEPARATOR in cell for cell in distinct)
    lists = {
        cell: _entries(cell) if bracketed and cell[0] == "[" else cell.split("," if commas else SEPARATOR)
        for cell in distinct
    }
    lengths = [len(entry) for entries in lists.values() for entry in entries]
    if not lengths or (np.mean(lengths) > _MAX_LABEL and last_word(name) != "handle"):
        return None
    labels = {
        cell: SEPARATOR.join(dict.fromkeys(filter(None, map(str.strip, entries))))
        for cell, entries in lists.items()
    }
    column = np.full(count, "", object)
    column[places] = [labels[cell] for cell in cells]
    return TextAttribute.of(column.tolist())


def _entries(cell: str) -> list[str]:
    """The values of a list, even a nested one, as JSON, Python or DuckDB writes it."""

    def unescaped(double: str, single: str, bare: str) -> str:
        try:
            return str(json.loads(f'"{double}"')) if double else re.sub(r"\\(.)", r"\1", single) or bare
        except ValueError:
            return double

    entries = (groups for groups in _ENTRY.findall(cell) if groups[2].lower() not in ("null", "none"))
    return [unescaped(*groups).encode(errors="replace").decode() for groups in entries]
