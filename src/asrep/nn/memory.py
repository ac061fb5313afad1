"""Refuses a training that cannot fit, before anything is allocated."""

import numpy as np
import torch

from asrep.data.histories import Histories
from asrep.errors import InputError
from asrep.models.settings import LoopConfig, NetworkConfig
from asrep.runtime.memory import free_memory

_FLOAT = 4


def free_bytes(device: str) -> int:
    """What training can still take. On a GPU, that includes what PyTorch has set aside and does not use."""
    if device == "cpu":
        return free_memory()
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0]) + spare


def table_bytes(rows: int, dim: int, config: LoopConfig, *, sparse: bool) -> int:
    """The weights, their best epoch, their average and two passing copies; and Adam's state if dense."""
    return _FLOAT * rows * dim * (4 + config.averaging + (0 if sparse else 3))


def network_needs(
    histories: Histories, item_count: int, config: NetworkConfig, *, networks: int = 1
) -> dict[str, int]:
    """Bytes, by the settings that lower them."""
    lengths = np.minimum(histories.lengths[histories.lengths > 1], config.max_length).astype(np.float64)
    share = min(config.examples_a_step(len(lengths)) / max(len(lengths), 1), 1)
    # What the backward pass needs.
    kept = 16 * config.dim * lengths.sum() + config.heads * np.square(lengths).sum() / 2
    table = table_bytes(item_count, config.dim, config, sparse=config.sparse)
    return {
        "dim": table + 2 * _FLOAT * item_count * config.dim * (networks - 1),
        "dim or layers": table_bytes(6 * config.dim * config.layers, config.dim, config, sparse=False),
        "batch_size or max_length": int(_FLOAT * config.layers * share * kept),
    }


def require_memory(needs: dict[str, int], device: str) -> None:
    if (total := sum(needs.values())) > (free := free_bytes(device)):
        raise InputError(
            f"Training would need about {total / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free. "
            f"Lower {max(needs, key=needs.__getitem__)}."
        )
