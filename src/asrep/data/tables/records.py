"""JSON Lines, and JSON arrays of objects."""

import json
import re
from pathlib import Path

from asrep.data.tables.table import MAX_LINE, Session, Table, file_literal, literal, reading, refuse_wide
from asrep.errors import InputError

_SAMPLED = 20_000  # objects, in which every field that is used must occur


def is_json(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rb"""\s*(\[\s*)?\{\s*["'}]|\s*\[\s*\]\s*$""", file.read(4096)) is not None


def open_json(session: Session, path: Path, name: str) -> Table:
    """The fields of a nested object are columns too, as in `user.id`."""
    source = (
        f"read_json_objects({file_literal(path)}, format='auto', hive_partitioning=false, "
        f"maximum_object_size={4 * MAX_LINE})"
    )
    with reading(name):
        [(structure,)] = session.rows(
            f"SELECT json_group_structure(json) FROM (FROM {source} LIMIT {_SAMPLED})"
        )
    fields = json.loads(structure or "{}")
    if not fields or not isinstance(fields, dict):
        raise InputError(f"{name} is not a table: JSON must be one object a line, or an array of objects.")

    kinds: dict[tuple[str, ...], object] = {}
    for key, kind in fields.items():
        if kind and isinstance(kind, dict):
            kinds |= {(key, inner): kind[inner] for inner in kind}
        else:
            kinds[(key,)] = kind
    refuse_wide(name, len(kinds))
    nested = frozenset(".".join(path) for path, kind in kinds.items() if isinstance(kind, list | dict))
    return Table(name, source, {".".join(path): _text(path) for path in kinds}, nested=nested)


def _text(path: tuple[str, ...]) -> str:
    pointer = literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path))
    text = f"json_extract_string(json, {pointer})"
    # The number 17850.0 is the id 17850, but the string "17850.0" stays as it is.
    whole = f"ends_with({text}, '.0') AND json_type(json, {pointer}) = 'DOUBLE'"
    return f"CASE WHEN {whole} THEN left({text}, -2) ELSE {text} END"
