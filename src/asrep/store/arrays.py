"""Arrays from a safetensors file without a copy. The library's own loaders always make one."""

import json
import math
import mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAPPED_FROM = 64 << 20  # bytes

Content = bytes | mmap.mmap
_KINDS = {"F": "f", "I": "i", "U": "u"}


def content_of(path: Path) -> Content:
    """A file's bytes. A small one is read, so those in use are those checked, whatever befalls it later.

    A large one is mapped, so that processes share it and the system can take its pages back.
    """
    with path.open("rb") as file:
        if path.suffix != ".safetensors" or path.stat().st_size < MAPPED_FROM:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def arrays_in(content: Content) -> dict[str, NDArray[Any]]:
    """Read-only views of the arrays."""
    start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in json.loads(content[8:start]).items():
        kind, shape = entry["dtype"], entry["shape"]
        dtype = "?" if kind == "BOOL" else f"<{_KINDS[kind[0]]}{int(kind[1:]) // 8}"
        offset = start + entry["data_offsets"][0]
        arrays[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
    return arrays
