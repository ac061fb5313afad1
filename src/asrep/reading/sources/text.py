"""Decompresses and decodes text files, whichever program saved them."""

import bz2
import gzip
import html
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from asrep.errors import InputError
from asrep.reading.sources.table import MAX_LINE, ReadOptions, shown

_OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLANK_LINE = re.compile(r'\n(?:[ \t,;|\xa0\x1a]|"")++(?![^\n])')


def write_plain(path: Path, copy: Path, name: str, options: ReadOptions) -> None:
    """Copy a file as uncompressed UTF-8 with Unix line ends.

    Rows that are skipped, and rows of bare separators, become empty lines, so the others keep their numbers.
    """
    with copy.open("w", encoding="utf-8", newline="") as out:
        for chunk in _chunks(path, name, options):
            out.write(_BLANK_LINE.sub("\n", "\n" + chunk)[1:])


@contextmanager
def opened(path: Path, name: str, mode: str, encoding: str | None = None) -> Iterator[IO[Any]]:
    """A file that may be compressed. A failure to read it is an InputError."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, mode, encoding=encoding) as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name} could not be read; it may be damaged or cut short: {error}") from error


def _chunks(path: Path, name: str, options: ReadOptions) -> Iterator[str]:
    """Whole lines, about a megabyte at a time."""
    binary = InputError(
        f"{name} is a binary file, not a table in CSV, TSV, JSON Lines, Parquet or xlsx form. "
        "If it is an archive other than a .zip file, unpack it. If it is UTF-16 text, "
        f"save it as UTF-8{options.or_pass('--encoding utf-16')}."
    )
    encoding = options.encoding or "utf-8"
    try:
        with opened(path, name, "rt", encoding) as file:
            for _ in zip(range(options.skip_rows), iter(lambda: file.readline(MAX_LINE), ""), strict=False):
                yield "\n"
            first = True
            while chunk := file.read(MAX_LINE // 2):
                chunk += file.readline(MAX_LINE + 1)
                if first:
                    if "\0" in chunk[:4096].partition("\n")[0]:
                        raise binary
                    # A JSON array is often one line, however long. DuckDB limits each of its objects.
                    array = chunk.lstrip("\ufeff \n").startswith("[")
                if not array and len(chunk) - chunk.rfind("\n", 0, -1) - 2 > MAX_LINE:
                    raise InputError(f"{name} has a line over the limit of {MAX_LINE:,} characters.")
                first = False
                yield chunk.replace("\ufeff", "")
    except LookupError as error:
        raise InputError(
            f"{shown(encoding)} is not an encoding. Usual ones are cp1252 and utf-16."
        ) from error
    except UnicodeError as error:
        if b"\0" in getattr(error, "object", b""):
            raise binary from error
        raise InputError(
            f"{name} is not {encoding} text. Save it as UTF-8"
            f"{options.or_pass('its encoding, such as --encoding cp1252 for a Western spreadsheet')}."
        ) from error


def without_entities(text: str) -> str:
    """With `&trade;` and the like decoded, even if encoded twice. An address's `&copy=1` stays."""
    return re.sub(r"&(?:amp;)*(#?\w+;)", lambda match: html.unescape(f"&{match[1]}"), text)
