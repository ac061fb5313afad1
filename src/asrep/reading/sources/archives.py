"""Zip files, which are read like a folder."""

import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath

from asrep.errors import InputError
from asrep.reading.sources.folders import File
from asrep.reading.sources.table import EmptyFileError, Session

# What macOS, Windows, Spark and publishers put beside the data.
_NOT_DATA = re.compile(r"(^|/)([._~]|(readme|licen[cs]e)[^/]*$|thumbs\.db$|desktop\.ini$)", re.IGNORECASE)


def unpacked(session: Session, file: File) -> Iterator[File]:
    """A scratch copy of each file in a zip file. Any other file is itself."""
    path, name = file.path, file.name
    if path.suffix.lower() != ".zip":
        yield file
        return
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in sorted(archive.infolist(), key=lambda member: member.filename)
                if not member.is_dir() and not _NOT_DATA.search(member.filename.removeprefix("./"))
            ]
            if not members:
                raise EmptyFileError(f"{name} has no table in it.")
            session.require_room(name, sum(member.file_size for member in members))
            for member in members:
                copy = session.new_file(PurePosixPath(member.filename).suffix[:20])
                with archive.open(member) as packed, copy.open("wb") as out:
                    shutil.copyfileobj(packed, out)
                own = name if len(members) == 1 else f"{name}/{repr(member.filename)[1:-1]}"
                yield File(copy, own, f"{file.origin}/{member.filename}", file.notes * (member is members[0]))
    except RuntimeError as error:  # a password, or a method of compression that Python lacks
        raise InputError(f"{name} has a password or an unusual compression. Unpack it first.") from error
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name} could not be read; it may be damaged or cut short: {error}") from error
