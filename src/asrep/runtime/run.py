"""Where and how a fit runs: everything that is not a setting of the model."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from asrep.errors import InputError
from asrep.runtime.devices import pick_device


@dataclass(frozen=True)
class Epoch:
    """One line of a model's training record."""

    stage: str
    epoch: int  # from 1
    loss: float
    validation: float | None  # NDCG of the full ranking, with no cut-off
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Run:
    """The seed, the device, and where a fit keeps and reports its progress."""

    seed: int = 0
    device: str = field(default_factory=pick_device)  # as `pick_device` gives it
    # Each stage saves itself here under a digest of all that it depends on, and continues from what it
    # finds. So one folder serves to resume a run, and to share stages between runs.
    checkpoints: Path | None = None
    progress: bool = False  # bars and notes on standard error
    on_epoch: Callable[[Epoch], None] | None = None  # may raise, to end the fit

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise InputError(f"The seed must be a whole number from 0 to 2**63 - 1, not {self.seed}.")

    def random(self, *purpose: str | int) -> np.random.Generator:
        """A stream that depends on the seed and the purpose alone, not on what was drawn before."""
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])
