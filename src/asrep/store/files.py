"""A snapshot as the bytes of its files, and back: JSON and safetensors, never pickle."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from asrep.data.events import Events
from asrep.data.histories import Histories
from asrep.data.vocabulary import Vocabulary
from asrep.models.base import Model, State
from asrep.models.table import MODELS
from asrep.runtime.run import Epoch
from asrep.store.snapshot import Snapshot, Training

MODEL = "model.json"
IDS = "ids.json"
WEIGHTS = "weights.safetensors"
DATA = "data.safetensors"
TRAINING = "training.json"
NAMES = MODEL, IDS, WEIGHTS, DATA, TRAINING

FALLBACK = "trending"
_HISTORY_ARRAYS = "items", "times", "opens", "offsets"


def checksums(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def model_id(sums: Mapping[str, str]) -> str:
    """A digest of all that decides the answers, so that equal models have equal ids."""
    return hashlib.sha256("".join(sums[name] for name in NAMES if name != TRAINING).encode()).hexdigest()[:16]


def _json(value: object, indent: int | None = 2) -> bytes:
    return json.dumps(value, indent=indent, sort_keys=True).encode() + b"\n"


def encode(snapshot: Snapshot) -> dict[str, bytes]:
    events = snapshot.events
    state = State.of_parts(model=snapshot.model.state(), fallback=snapshot.fallback.state())
    # Copies, because safetensors refuses tensors that share memory.
    weights = {
        key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in state.tensors.items()
    }
    arrays = {name: getattr(events.histories, name) for name in _HISTORY_ARRAYS}
    if snapshot.content is not None:
        arrays["content"] = snapshot.content
    description = {
        "name": snapshot.name,
        "settings": {
            "model": snapshot.model.config.model_dump(mode="json"),
            "fallback": snapshot.fallback.config.model_dump(mode="json"),
        },
        "choices": state.choices,
        "repeats": snapshot.repeats,
        "reading": dict(events.reading),
        "benchmark": events.benchmark,
        "learned_users": snapshot.learned_users,
        "learned_until": snapshot.learned_until,
        "unlearned_events": snapshot.unlearned_events,
        "text_model": snapshot.text_model,
    }
    ids = {
        "users": events.users.ids,
        "items": events.items.ids,
        "titles": snapshot.titles,
        "forgotten": sorted(snapshot.forgotten),
    }
    return {
        MODEL: _json(description),
        IDS: _json(ids, indent=None),
        WEIGHTS: safetensors.torch.save(weights),
        DATA: safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()}),
        TRAINING: _json(asdict(snapshot.training)),
    }


def forgotten_in(files: Mapping[str, bytes]) -> frozenset[str]:
    return frozenset(json.loads(files[IDS])["forgotten"])


def decode(files: Mapping[str, bytes], device: torch.device) -> Snapshot:
    description, ids, training = (json.loads(files[name]) for name in (MODEL, IDS, TRAINING))
    state = State(safetensors.torch.load(files[WEIGHTS]), description["choices"])
    arrays = safetensors.numpy.load(files[DATA])

    def restored(part: str, name: str) -> Model:
        kind = MODELS[name]
        config = kind.config_type.model_validate(description["settings"][part])
        return kind.restore(state.part(part), config, device)

    return Snapshot(
        name=description["name"],
        model=restored("model", description["name"]),
        fallback=restored("fallback", FALLBACK),
        repeats=description["repeats"],
        events=Events(
            Histories(*(arrays[name] for name in _HISTORY_ARRAYS)),
            Vocabulary(tuple(ids["users"])),
            Vocabulary(tuple(ids["items"])),
            benchmark=description["benchmark"],
            reading=description["reading"],
        ),
        learned_users=description["learned_users"],
        learned_until=description["learned_until"],
        unlearned_events=description["unlearned_events"],
        titles=tuple(ids["titles"]),
        content=arrays.get("content"),
        text_model=description["text_model"],
        forgotten=frozenset(ids["forgotten"]),
        training=Training(
            epochs=tuple(Epoch(**epoch) for epoch in training["epochs"]),
            notes=tuple(training["notes"]),
            finished=training["finished"],
        ),
    )
