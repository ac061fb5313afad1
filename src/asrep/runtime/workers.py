"""The processes that torchrun starts. Outside `joined`, there is one worker and nothing is sent.

Every worker reads the same input and takes the same decisions, so all must make the same calls here in the
same order. Only the first writes files or talks to the user.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed

from asrep.runtime import progress

Value = TypeVar("Value")


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Work together with torchrun's other processes, if there are any."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        with progress.muted(not leads()):
            yield
    finally:
        distributed.destroy_process_group()


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def leads() -> bool:
    return rank() == 0


def gathered(value: Value) -> list[Value]:
    """Every worker's value, in the order of their ranks."""
    values = [value] * count()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def of_leader(read: Callable[[], Value]) -> Value:
    """What `read` gives on the first worker, so that the others need not see its disk."""
    return cast(Value, gathered(read() if leads() else None)[0])


def sharded(size: int, work: Callable[[NDArray[np.int64]], Value]) -> list[Value]:
    """`work` on consecutive shares of `size` rows, one share a worker. Empty shares are left out."""
    rows = np.arange(size * rank() // count(), size * (rank() + 1) // count())
    return [value for found in gathered([work(rows)] if len(rows) else []) for value in found]
