"""Files at an address, such as s3://bucket/orders.csv, through fsspec.

An address may hold a password or a signature, and so may a library's error. So messages give only the file's
own name, and no error of ours has another as its cause or context.
"""

import re
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from asrep.errors import AsrepError, InputError
from asrep.reading.sources.table import Session, is_data_file

Result = TypeVar("Result")

_PACKAGES = {"s3": "the extra asrep[s3]", "s3a": "the extra asrep[s3]", "gs": "gcsfs", "gcs": "gcsfs"}
_PACKAGES |= {"az": "adlfs", "abfs": "adlfs", "http": "aiohttp", "https": "aiohttp", "sftp": "paramiko"}


def is_address(source: object) -> bool:
    return isinstance(source, str) and "://" in source


def display_name(path: str | Path) -> str:
    """A path as it is, or only the file's name from an address."""
    if not is_address(path):
        return str(path)
    name = re.fullmatch(r"(?:[^?#]*@)?[^?#@]*/([^/?#@:]+)(?:\?[^@]*)?", str(path).partition("://")[2])
    return repr(name[1])[1:-1] if name else "the address"


def downloaded(session: Session, address: str) -> Iterator[tuple[Path, str]]:
    """A scratch copy of each file at an address, which may be a folder or a pattern; and the file's name."""
    system, path = file_system(address)
    files = _guarded(partial(_listing, system, path), f"{display_name(address)} could not be read")
    if not files:
        raise InputError(f"There is no file at this address ({display_name(address)}).")
    session.require_room(display_name(address), sum(size or 0 for size in files.values()))
    for file, size in sorted(files.items()):
        name = display_name(address if file == path else f"remote://folder/{file}")
        copy = session.new_file(PurePosixPath(name).suffix[:20])
        _guarded(partial(_download, system, file, copy), f"{name} could not be downloaded")
        if copy.stat().st_size < (size or 0):
            raise AsrepError(f"The download of {name} was cut short. Nothing was read; try again.")
        yield copy, name


def check_target(address: str) -> None:
    system, path = file_system(address)
    if _guarded(partial(system.isdir, path), f"{display_name(address)} cannot be written"):
        raise InputError(f"{display_name(address)} is a folder. Name a file to write.")


def upload(file: Path, address: str) -> None:
    system, path = file_system(address)
    _guarded(partial(system.put_file, str(file), path), f"{display_name(address)} could not be written")


def file_system(address: str) -> tuple[Any, str]:
    """The fsspec file system of an address, and the path within it."""
    import fsspec

    scheme = address.partition("://")[0]
    if not set(scheme.split("::")) <= set(fsspec.available_protocols()):
        raise InputError(
            "This kind of address is not known. Files may be at s3://, https:// or another address of "
            "fsspec's; a database that is read may be at sqlite://, postgresql:// or mysql://."
        )
    try:
        # A cached file system remembers its listings, and would not see a new export.
        system, path = _guarded(
            partial(fsspec.url_to_fs, address, skip_instance_cache=True), "The address failed"
        )
        return system, path
    except ImportError:
        needed = _PACKAGES.get(scheme, "fsspec's package for them")
    raise InputError(f"To use {scheme}:// addresses, install {needed}.")


def _listing(system: Any, path: str) -> dict[str, int | None]:
    """The size of each file, where the system knows it."""
    if "*" in path.partition("?")[0]:
        entries = list(system.glob(path, detail=True).values())
    elif (entry := system.info(path))["type"] != "directory":
        return {path: entry.get("size")}
    else:
        entries = [entry for entry in system.ls(path, detail=True) if is_data_file(entry["name"])]
    return {entry["name"]: entry.get("size") for entry in entries if entry["type"] == "file"}


def _download(system: Any, file: str, copy: Path) -> None:
    with system.open(file, "rb") as remote, copy.open("wb") as out:
        shutil.copyfileobj(remote, out, 2**20)


def _guarded(action: Callable[[], Result], failure: str) -> Result:
    try:
        return action()
    except ImportError:
        raise
    except Exception as error:  # each file system has errors of its own
        kind = type(error).__name__
        if isinstance(error, FileNotFoundError):
            fault: AsrepError = InputError(f"{failure}: there is no such file, folder or bucket.")
        elif isinstance(error, PermissionError) or "Credential" in kind:
            fault = InputError(f"{failure}: access was refused. Check the credentials and their rights.")
        else:
            fault = AsrepError(f"{failure} ({kind}). Check the address and the network.")
    raise fault
