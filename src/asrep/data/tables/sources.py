"""From whatever the user names to tables: one for each file."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from asrep.data.tables import archives, delimited, frames, records, shopify, text, workbooks
from asrep.data.tables.table import EmptyFileError, Form, Session, Table, shown
from asrep.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")


def open_tables(session: Session, source: object, form: Form) -> Iterator[Table]:
    """`source` is a file, a folder, a pattern, a data frame, or a list of those."""
    parts = source if isinstance(source, list | tuple) else [source]
    if not parts:
        raise InputError("The list of files is empty.")
    seen: set[Path] = set()
    for part in parts:
        if not isinstance(part, str | os.PathLike):
            yield shopify.completed(session, frames.open_frame(session, part, form), form)
            continue
        for path in _files(os.fspath(part)):
            if path.resolve() in seen:
                raise InputError(f"{path} is named twice, which would double its rows.")
            seen.add(path.resolve())
            for file, name in archives.unpacked(session, path, str(path)):
                yield shopify.completed(session, _open_file(session, file, name, form), form)


def _files(name: str) -> list[Path]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on "~draft.csv")
    if "://" in name:
        raise InputError(f"{shown(name)} is an address. Download the file, and name the copy.")
    if name and os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        # Spark and others leave markers such as _SUCCESS beside the parts.
        found = [file for file in path.iterdir() if file.is_file() and file.name[0] not in "._~"]
        if not found:
            raise InputError(f"{path} is a folder with no files in it.")
    elif name and os.path.exists(path):  # noqa: PTH110
        found = [path]
    elif not (found := [Path(match) for match in glob.glob(str(path), recursive=True) if name]):  # noqa: PTH207
        raise InputError(f"There is no file {name!r}.")
    return sorted(found)


def _open_file(session: Session, path: Path, name: str, form: Form) -> Table:
    try:
        if path.is_file():  # a pipe has no size, and can be read only once
            with path.open("rb") as file:
                magic = file.read(4)
            if not magic:
                raise EmptyFileError(f"{name} is empty.")
            if path.suffix.lower() == ".parquet" or magic == b"PAR1":
                return frames.open_parquet(session, path, name, form)
    except OSError as error:
        raise InputError(f"{name} could not be opened: {error.strerror}.") from error
    if path.suffix.lower() in _WORKBOOKS:
        return workbooks.open_workbook(session, path, name, form)

    copy = session.new_file()
    text.write_plain(path, copy, name, form)
    if path.suffix.lower() in _JSON or records.is_json(copy):
        return records.open_json(session, copy, name, form)
    return delimited.open_delimited(session, copy, name, form)
