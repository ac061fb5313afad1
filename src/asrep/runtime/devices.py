"""The device that `--device` names. PyTorch is imported only where there may be a GPU."""

import ctypes
import os
import sys
from contextlib import suppress
from importlib.util import find_spec

from asrep.errors import InputError
from asrep.runtime.progress import say


def _may_have_gpu() -> bool:
    if sys.modules.get("torch"):
        return True
    with suppress(OSError):
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")  # NVIDIA's driver
        return find_spec("torch") is not None
    return False


def _gpu_count() -> int:
    if not _may_have_gpu():
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _fault_of(device: str) -> str | None:
    """Why a GPU that is present cannot compute, as when this build of PyTorch has no code for it."""
    import torch

    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the second
        return str(error).partition("\n")[0]
    return None


def pick_device(name: str = "auto") -> str:
    """The device to use: "cpu" or "cuda:N". `auto` is a usable GPU, or else the CPU.

    Under torchrun, `auto` and `cuda` give each worker the GPU of its LOCAL_RANK.
    """
    gpus = [] if name == "cpu" else [f"cuda:{index}" for index in range(_gpu_count())]
    offered = ["auto", "cpu", *["cuda"] * bool(gpus), *gpus]
    if name not in offered:
        raise InputError(f"The device {name!r} is not available. Choose from: {', '.join(offered)}.")
    if not gpus:
        return "cpu"
    device = name if name in gpus else f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if device not in gpus:
        raise InputError(
            f"LOCAL_RANK asks for {device}, but this machine has only {', '.join(gpus)}. Start at most one "
            "worker a GPU (--nproc-per-node), or pass --device cpu."
        )
    if (fault := _fault_of(device)) is None:
        return device
    if name != "auto":
        raise InputError(f"The device {device} cannot be used: {fault}")
    say(f"Warning: {device} cannot be used, so this runs on the CPU. {fault}")
    return "cpu"
