"""Work in progress on disk, named by a digest of all that it depends on."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from asrep.errors import AsrepError, InputError
from asrep.runtime import workers
from asrep.runtime.run import Run

Groups = dict[str, dict[str, Tensor]]


def _feed(digest: "hashlib._Hash", value: object) -> None:
    if isinstance(value, Tensor):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray):
        digest.update(repr(value.shape).encode())
        digest.update(np.ascontiguousarray(value).data)
    elif is_dataclass(value):
        _feed(digest, [getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, Mapping):
        _feed(digest, list(value.items()))
    elif isinstance(value, list | tuple):
        for part in value:
            _feed(digest, part)
    else:
        digest.update(json.dumps(value).encode() + b";")


class Checkpoint:
    """Groups of tensors and a few JSON facts. It does nothing when the run keeps no checkpoints."""

    def __init__(self, run: Run, name: str, *depends_on: object) -> None:
        self._path: Path | None = None
        if run.checkpoints is not None:
            digest = hashlib.sha256()
            _feed(digest, [run.seed, *depends_on])
            self._path = run.checkpoints / f"{name.replace(' ', '-')}-{digest.hexdigest()[:24]}.safetensors"

    def load(self) -> tuple[Groups, dict[str, Any]] | None:
        return None if self._path is None else workers.of_leader(self._read)

    def _read(self) -> tuple[Groups, dict[str, Any]] | None:
        if self._path is None or not self._path.exists():
            return None
        groups: Groups = {}
        try:
            with safe_open(self._path, "pt") as file:
                for key in file.keys():  # noqa: SIM118 (the handle is not iterable)
                    group, name = key.split("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key)
                return groups, json.loads(file.metadata()["facts"])
        except SafetensorError as error:
            raise InputError(f"The checkpoint {self._path} is damaged. Delete it and run again.") from error

    def save(self, groups: Mapping[str, Mapping[str, Tensor]], facts: Mapping[str, Any]) -> None:
        if self._path is None or not workers.leads():
            return
        tensors = {f"{group}/{name}": t for group, values in groups.items() for name, t in values.items()}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._path.with_suffix(f".{os.getpid()}.partial")
        try:
            save_file(tensors, partial, {"facts": json.dumps(facts)})
        except SafetensorError as error:
            partial.unlink(missing_ok=True)
            raise AsrepError(f"Could not write the checkpoint {self._path}: {error}") from error
        partial.replace(self._path)
