"""The compiled kernels, loaded through ctypes with the signatures that api.h declares."""

import ctypes
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from asrep.data.histories import Floats

LANES = 16  # as in kernels.c
_SCALARS = {"Int": ctypes.c_int64, "double": ctypes.c_double}


def _load() -> ctypes.CDLL | None:
    built = find_spec("asrep.kernels._kernels")
    if built is None:
        return None
    library = ctypes.CDLL(built.origin)
    header = Path(__file__).with_name("api.h").read_text(encoding="ascii")
    for name, parameters in re.findall(r"^void (\w+)\((.*?)\);", header, re.MULTILINE | re.DOTALL):
        function = getattr(library, name)
        function.restype = None
        function.argtypes = [
            ctypes.c_void_p if "*" in each else _SCALARS[each.split()[0]] for each in parameters.split(",")
        ]
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=library.release_threads)
    return library


LIBRARY = _load()  # None where the kernels were not built
_HAS_PRODUCT = LIBRARY is not None and ctypes.c_int.in_dll(LIBRARY, "product_lanes").value > 0


def built() -> bool:
    """Whether the kernels can be called."""
    return LIBRARY is not None


def has_product() -> bool:
    """Whether the tiled matrix product can be called too. It needs AVX2 or AVX-512."""
    return _HAS_PRODUCT and LIBRARY is not None


def thread_count() -> int:
    """The threads that a kernel uses unless it is told otherwise."""
    return LIBRARY.thread_count() if LIBRARY else 1


def call(name: str, *arguments: Any, threads: int = 0) -> None:
    """Run a kernel. Each array has the declared type and is contiguous, unless its strides follow it."""
    values = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
    getattr(LIBRARY, name)(*values, threads or thread_count())


def attention_scratch(longest: int, width: int, threads: int) -> tuple[Floats, int]:
    """Working memory for the attention kernel, and each thread's share of it."""
    room = (longest + LANES) * (2 * (longest + LANES) + width)
    return np.zeros((threads, room), np.float32), room
