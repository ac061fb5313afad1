"""A catalogue's text vectors and attributes, turned into whitened features for `auto`."""

import re
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from asrep.data.attributes import SEPARATOR, Attribute, NumberAttribute
from asrep.data.histories import Floats
from asrep.data.items import Items
from asrep.models.base import State
from asrep.scoring.ties import scrambled

_FEATURES = 192  # the most; a text model's weakest directions are noise
_SAMPLE = 1 << 16  # items, enough to estimate a covariance from
_LENGTH = 2.0  # the longer the features, the sooner a network leans on them and not on ids
_HASHED = 96  # the width of the attributes' vector
_PRICE = re.compile("price|cost|msrp", re.IGNORECASE)
_VOLATILE = re.compile("stock|inventory|quantity|qty|availab|status|publish|date|time", re.IGNORECASE)
_PRICE_STEPS = 2  # bands for each doubling


def _hashed(name: str, labels: list[str]) -> Floats:
    """[labels, _HASHED] a fixed random direction for each, so that a new label needs no fitting."""
    seeds = np.array([zlib.crc32(f"{name}={label}".encode(errors="replace")) for label in labels], np.int64)
    bits = scrambled(seeds[:, None] * _HASHED + np.arange(_HASHED)) >> 40 & 1
    directions: Floats = ((2 * bits - 1) / _HASHED**0.5).astype(np.float32)
    return directions


def _vectors(name: str, attribute: Attribute) -> Floats:
    """[items, _HASHED]. A price lies between its two nearest bands; any other value is a category."""
    if not isinstance(attribute, NumberAttribute):
        cells = [_hashed(name, cell.split(SEPARATOR)) for cell in attribute.labels]
        table = [*(each.sum(0) / len(each) ** 0.5 for each in cells), np.zeros(_HASHED, np.float32)]
        return np.array(table)[attribute.codes]
    known = np.isfinite(attribute.values)
    values = np.where(known, attribute.values, 0)

    def categories(values: np.ndarray) -> Floats:
        labels, codes = np.unique(values, return_inverse=True)
        vectors: Floats = _hashed(name, [f"{label:.15g}" for label in labels])[codes] * known[:, None]
        return vectors

    if not _PRICE.search(name):
        return categories(values)
    bands, above = np.divmod(_PRICE_STEPS * np.log2(np.maximum(values, 0.01)), 1)
    share = above.astype(np.float32)[:, None]
    return (1 - share) * categories(bands) + share * categories(bands + 1)


def _describes(name: str, attribute: Attribute) -> bool:
    """Whether items share the column's values, and those describe an item rather than its stock."""
    if isinstance(attribute, NumberAttribute):
        values = attribute.values[np.isfinite(attribute.values)]
        shared = bool(_PRICE.search(name)) or len(np.unique(values)) <= len(values) / 2
    else:
        parts = {part for label in attribute.labels for part in label.split(SEPARATOR)}
        shared = len(parts) <= (attribute.codes >= 0).sum() / 2
    return shared and not _VOLATILE.search(name)


def _raw(items: Items, attributes: tuple[str, ...]) -> Floats | None:
    """[items, width]: the text vectors, then the sum of the attributes' vectors."""
    if not attributes:
        return items.content
    hashed = np.zeros((len(items), _HASHED), np.float32)
    for name in attributes:
        if name in items.attributes:
            hashed += _vectors(name, items.attributes[name]) / len(attributes) ** 0.5
    return hashed if items.content is None else np.hstack([items.content, hashed])


@dataclass(frozen=True, eq=False)
class ContentEncoder:
    """Whitens the content. Raw vectors crowd into a few directions, in which all items look alike."""

    attributes: tuple[str, ...]  # the catalogue's columns that it reads
    mean: Floats
    matrix: Floats

    @classmethod
    def fit(cls, items: Items) -> Self | None:
        """None unless the content tells some items apart."""
        attributes = tuple(sorted(name for name, each in items.attributes.items() if _describes(name, each)))
        if (raw := _raw(items, attributes)) is None:
            return None
        rows = np.flatnonzero(raw.any(1))
        vectors = raw[rows[:: len(rows) // _SAMPLE + 1]].astype(np.float64)
        if len(vectors) < 2:
            return None
        mean = vectors.mean(0)
        _, spreads, directions = np.linalg.svd(vectors - mean, full_matrices=False)
        # A direction that few items span would be blown up into their ids.
        count = min(
            int((spreads > 1e-4 * np.linalg.norm(vectors)).sum()), _FEATURES, max(len(vectors) // 4, 2)
        )
        if not count:
            return None
        matrix = directions[:count].T / spreads[:count] * _LENGTH * (len(vectors) / count) ** 0.5
        return cls(attributes, mean.astype(np.float32), np.ascontiguousarray(matrix, np.float32))

    def features(self, items: Items) -> Floats:
        """[items, features] of about `_LENGTH`; zeros for an item without content."""
        raw = _raw(items, self.attributes)
        assert raw is not None
        features: Floats = (raw @ self.matrix - self.mean @ self.matrix) * np.any(raw, axis=1, keepdims=True)
        return features

    def state(self) -> State:
        return State({"mean": self.mean, "matrix": self.matrix}, {"attributes": list(self.attributes)})

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(tuple(state.choices["attributes"]), state.arrays["mean"], state.arrays["matrix"])
