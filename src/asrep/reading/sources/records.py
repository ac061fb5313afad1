"""JSON Lines and JSON arrays."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from asrep.errors import InputError
from asrep.reading.sources.table import (
    MAX_LINE,
    EmptyFileError,
    ReadOptions,
    Session,
    Table,
    file_literal,
    literal,
    reading,
    refuse_wide,
    shown,
)

Place = tuple[str, ...]  # the keys that lead to a field
Fields = dict[Place, object]  # each with its structure, as DuckDB's json_structure gives it

_SAMPLED = 20_000  # objects, in which every field that is used must occur
_OBJECTS = re.compile(rb"""\s*(\[\s*)*\{\s*["'}]|\s*\[\s*\]\s*$""")
_VALUES = re.compile(rb"""\s*(\[\s*)+(["'\[]|null|-?[\d.]+\s*(,|\]\s*$))""")


@dataclass(frozen=True, kw_only=True)
class JsonTable(Table):
    objects: str  # SQL, to follow FROM: the file's objects as they are, in the column `json`


def is_json(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
    return bool(_OBJECTS.match(start) or _VALUES.match(start))


def open_json(session: Session, path: Path, name: str, form: ReadOptions) -> Table:
    """An array of plain values is a list of items."""
    source = (
        f"read_json_objects({file_literal(path)}, format='auto', hive_partitioning=false, "
        f"maximum_object_size={4 * MAX_LINE})"
    )
    structure = _structure(session, source, name)
    if structure is None and not form.log:
        raise EmptyFileError(f"{name} is empty.")
    if isinstance(structure, str) and not form.log:
        mixed = f"error({literal('its array mixes ids with lists or objects.')})"
        item = f"if(json_type(json) IN ('ARRAY', 'OBJECT'), {mixed}, {_text('json', ())})"
        return Table(name, source, {"item": item}, headed=False)
    if not structure or not isinstance(structure, dict):
        raise InputError(f"{name} is not a table: JSON must be one object a line, or an array of objects.")
    fields = _fields(structure)
    refuse_wide(name, len(fields))
    columns = {".".join(place): _text("json", place) for place in fields}
    nested = frozenset(".".join(place) for place in fields if _is_nested(fields[place]))
    table = _one_row_an_entry(source, name, fields, form) or Table(name, source, columns, nested=nested)
    return JsonTable(**vars(table), objects=source)


def entries_of(session: Session, table: Table, form: ReadOptions) -> Table | None:
    """For a table with types, such as a Parquet file: one row for each entry of its lists of events."""
    source = f"(SELECT to_json(record) AS json FROM {table.source} AS record)"
    structure = _structure(session, source, table.name)
    fields = _fields(structure) if isinstance(structure, dict) else {}
    return _one_row_an_entry(source, table.name, fields, form)


def _structure(session: Session, source: str, name: str) -> object:
    with reading(name):
        [(text,)] = session.rows(f"SELECT json_group_structure(json) FROM (FROM {source} LIMIT {_SAMPLED})")
    try:
        return json.loads(text or "null")
    except RecursionError:
        raise InputError(
            f"{name} is nested too deeply: it has lists or objects hundreds of levels deep."
        ) from None


def _fields(structure: Mapping[str, object]) -> Fields:
    """The fields of a nested object are columns too, as in `user.id`."""
    fields: Fields = {}
    for key, kind in structure.items():
        if kind and isinstance(kind, dict):
            fields |= {(key, inner): kind[inner] for inner in kind}
        else:
            fields[(key,)] = kind
    return fields


def _is_nested(kind: object) -> bool:
    return isinstance(kind, list | dict)


def _one_row_an_entry(source: str, name: str, fields: Fields, form: ReadOptions) -> Table | None:
    """The entries of a list of objects, such as a session's events, each with its object's other fields.

    None unless a list names needed columns that the object lacks: a review's images are no events.
    """

    def named_fields(listed: Place) -> dict[str, tuple[str, Place, object]]:
        """Each column's JSON value in the SQL, its place in that, and its structure."""
        columns = {".".join(at): ("json", at, kind) for at, kind in fields.items() if at != listed}
        for place, kind in _fields(lists.get(listed, {})).items():
            name = ".".join((*listed, *place) if ".".join(place) in columns else place)
            columns[name] = "entry", place, kind
        return columns

    lists = {
        place: kind[0]
        for place, kind in fields.items()
        if kind and isinstance(kind, list) and isinstance(kind[0], dict)
    }
    best = max([(), *lists], key=lambda place: form.named(list(named_fields(place))))
    if not best:
        return None
    found = named_fields(best)
    refuse_wide(name, len(found))
    # An object's own fields are taken out once, and not again for each of its entries.
    outer = {column: f"f{number}" for number, column in enumerate(found) if found[column][0] == "json"}
    entries = f"json_extract(json, {_pointer(best)})::JSON[]"
    select = [f"{_text('json', found[column][1])} AS {alias}" for column, alias in outer.items()]
    select.append(f"unnest(if(len({entries}) > 0, {entries}, [NULL])) AS entry")
    return Table(
        name,
        f"(SELECT {', '.join(select)} FROM {source})",
        {column: outer.get(column) or _text(value, place) for column, (value, place, _) in found.items()},
        notes=(f"Each entry of the list {shown('.'.join(best))} in {name} was read as a row.",),
        nested=frozenset(column for column, (_, _, kind) in found.items() if _is_nested(kind)),
    )


def _pointer(place: Place) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in place) or "$")


def _text(value: str, place: Place) -> str:
    text = f"json_extract_string({value}, {_pointer(place)})"
    # The number 17850.0 is the id 17850, but the string "17850.0" stays as it is.
    whole = f"ends_with({text}, '.0') AND json_type({value}, {_pointer(place)}) = 'DOUBLE'"
    return f"CASE WHEN {whole} THEN left({text}, -2) ELSE {text} END"
