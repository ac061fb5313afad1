"""Tables whose columns have types: Parquet files, and pandas, Polars and Arrow tables."""

import sys
from pathlib import Path
from typing import Any

import duckdb

from asrep.errors import InputError
from asrep.reading.sources import records
from asrep.reading.sources.table import (
    ReadOptions,
    Session,
    Table,
    column_names,
    file_literal,
    gist,
    identifier,
    reading,
)

# From here on a float skips whole numbers, so as an id it may have lost digits.
_EXACT_BELOW = {"float": 2**24, "double": 2**53}
_NESTED = ("list", "array", "struct", "map")


def open_parquet(session: Session, path: Path, name: str, options: ReadOptions) -> Table:
    return _as_text(session, name, f"read_parquet({file_literal(path)}, hive_partitioning=false)", options)


def open_frame(session: Session, frame: object, options: ReadOptions) -> Table:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        frame = _plain_pandas(pandas, frame)
    try:
        source = session.register(frame)
        if hasattr(frame, "read_next_batch"):  # a stream can be read only once
            stream, source = source, session.new_name()
            session.run(f"CREATE TABLE {source} AS FROM {stream}")
    except duckdb.Error as error:
        raise InputError(
            f"Expected a path, a list of paths, or a pandas, Polars or Arrow table. "
            f"This {type(frame).__name__} could not be read: {gist(error)}"
        ) from error
    return _as_text(session, "the table", source, options)


def _plain_pandas(pandas: Any, frame: Any) -> Any:
    """With a named index among the columns, and whole floats as integers in columns of mixed types."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame.copy(deep=False)
    for place, (_, column) in enumerate(list(frame.items())):
        if pandas.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
            cells = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in column]
            frame.isetitem(place, pandas.Series(cells, frame.index, dtype=object))
    return frame


def _as_text(session: Session, name: str, source: str, options: ReadOptions) -> Table:
    with reading(name):
        relation = session.database.sql(f"FROM {source}")
        names, kinds = relation.columns, relation.types
    texts = [_text(identifier(column), kind.id) for column, kind in zip(names, kinds, strict=True)]
    names = column_names(names)
    nested = frozenset(column for column, kind in zip(names, kinds, strict=True) if kind.id in _NESTED)
    table = Table(name, source, dict(zip(names, texts, strict=True)), nested=nested)
    if any(kind.id == "list" and str(kind).startswith("STRUCT") for kind in kinds):
        return records.entries_of(session, table, options) or table
    return table


def _text(column: str, kind: str) -> str:
    if kind in _EXACT_BELOW:
        return (
            f"CASE WHEN isnan({column}) THEN NULL "
            f"WHEN abs({column}) >= {_EXACT_BELOW[kind]} THEN printf('%.16e', {column}) "
            f"WHEN {column} = trunc({column}) THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"
        )
    if kind == "blob":  # older writers of Parquet do not mark their text as text
        return f"coalesce(try(decode({column})), {column}::VARCHAR)"
    if kind == "decimal":
        return rf"regexp_replace({column}::VARCHAR, '\.0+$', '')"
    if kind == "timestamp with time zone":  # the same text as a plain cast gives in UTC, but far sooner
        return f"make_timestamp(epoch_us({column}))::VARCHAR"
    return f"{column}::VARCHAR"
