"""The processes that torchrun starts. Outside `joined`, there is one worker and nothing is sent.

Every worker reads the same input and takes the same decisions, so all must make the same calls here in the
same order. Only the first writes files or talks to the user.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from asrep.runtime import progress

Value = TypeVar("Value")

_group = {"count": 1, "rank": 0}  # kept here, so that a single process never imports PyTorch to ask


@contextmanager
def joined(device: str) -> Iterator[None]:
    """Work together with torchrun's other processes, if there are any."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    import torch
    from torch import distributed

    if device != "cpu":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device != "cpu" else "gloo")
    _group.update(count=distributed.get_world_size(), rank=distributed.get_rank())
    try:
        with progress.muted(not leads()):
            yield
    finally:
        _group.update(count=1, rank=0)
        distributed.destroy_process_group()


def count() -> int:
    return _group["count"]


def rank() -> int:
    return _group["rank"]


def leads() -> bool:
    return rank() == 0


def gathered(value: Value) -> list[Value]:
    """Every worker's value, in the order of their ranks."""
    values = [value] * count()
    if len(values) > 1:
        from torch import distributed

        distributed.all_gather_object(values, value)
    return values


def of_leader(read: Callable[[], Value]) -> Value:
    """What `read` gives on the first worker, so that the others need not see its disk."""
    return cast(Value, gathered(read() if leads() else None)[0])


def sharded(size: int, work: Callable[[NDArray[np.int64]], Value]) -> list[Value]:
    """`work` on consecutive shares of `size` rows, one share a worker. Empty shares are left out.

    Inside `work` a worker is on its own, so what that would share it does alone.
    """
    rows, group = np.arange(size * rank() // count(), size * (rank() + 1) // count()), dict(_group)
    _group.update(count=1, rank=0)
    try:
        own = [work(rows)] if len(rows) else []
    finally:
        _group.update(group)
    return [value for found in gathered(own) for value in found]
