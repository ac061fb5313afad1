"""NumPy arrays onto a device."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def to_tensor(array: NDArray[Any], device: torch.device | str) -> Tensor:
    """The array as a tensor on `device`, without waiting for the copy. On a CPU it shares the memory."""
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return (tensor.pin_memory() if str(device).startswith("cuda") else tensor).to(device, non_blocking=True)
