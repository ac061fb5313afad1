"""A closed-form item-to-item model: ridge regression from a faded history to the next basket."""

from collections.abc import Iterator
from typing import Self, TypeAlias

import numpy as np
import torch
from pydantic import Field
from scipy import linalg, sparse
from torch import Tensor

from asrep.data.histories import Floats, Histories, Ints, offsets_of, ranges
from asrep.models.base import Model, State
from asrep.models.entries import Entries
from asrep.nn.packing import cut_baskets, on
from asrep.runtime.run import Run
from asrep.scoring.query import Query
from asrep.scoring.ranking import best
from asrep.scoring.ties import untied
from asrep.training.settings import Config
from asrep.training.task import Task

Matrix: TypeAlias = sparse.csr_array

_EVENTS = 50  # the newest events of a history that count
_BASKETS = 8  # and the newest baskets, since older ones have faded
_ENTRIES = 1 << 23  # computed at a time
# Overlap between inputs is solved for among the commonest items. For a rare item the ridge dwarfs it, and
# the diagonal alone is as accurate. The solved rows predict only among the _HEAD_TARGETS commonest.
_HEAD, _HEAD_EVENTS, _HEAD_TARGETS = 2048, 50, 16384


class LinearConfig(Config):
    fade: float = Field(0.6, gt=0, le=1, description="The weight of a basket, relative to the one after it.")
    ridge: float = Field(30.0, gt=0, description="L2 penalty on the weights.")
    together: float = Field(0.3, ge=0, description="The weight of occurring before, or in the same basket.")
    neighbours: int = Field(200, ge=1, le=4096, description="Weights kept for each item.")


def _recent(h: Histories, ends: Ints, fade: float, span: int = _BASKETS) -> tuple[Floats, Ints, Ints]:
    """The weights, items and number of the recent events up to and with each of the baskets `ends`."""
    starts = h.basket_offsets
    stops = starts[ends + 1]
    oldest = np.maximum(h.offsets[h.owners[stops - 1]], starts[np.maximum(ends - span + 1, 0)])
    firsts = np.maximum(oldest, starts[np.searchsorted(starts, stops - _EVENTS)])
    events = ranges(firsts, stops - firsts)
    baskets = h.baskets[events]
    weights = fade ** (np.repeat(ends, stops - firsts) - baskets) / np.sqrt(np.diff(starts)[baskets])
    return weights.astype(np.float32), h.items[events], stops - firsts


def _faded(h: Histories, ends: Ints, fade: float, item_count: int, span: int = _BASKETS) -> Matrix:
    """[ends, items]."""
    weights, items, lengths = _recent(h, ends, fade, span)
    return Matrix((weights, items.astype(np.int32), offsets_of(lengths)), (len(ends), item_count))


def _strongest(rows: Matrix, count: int) -> Matrix:
    """The `count` largest entries of each row, none of which is negative."""
    lengths = np.diff(rows.indptr).astype(np.int64)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    # The bits of such a float sort as its value does, so one integer orders rows and values.
    order = np.argsort((owners << 32) - rows.data.view(np.int32), kind="stable")
    kept = order[np.arange(len(order)) - rows.indptr[owners] < count]
    return Matrix((rows.data[kept], rows.indices[kept], offsets_of(np.minimum(lengths, count))), rows.shape)


class _Regression:
    """The two sides of the normal equations, a few source items at a time."""

    def __init__(self, histories: Histories, item_count: int, config: LinearConfig) -> None:
        h, self._config = cut_baskets(histories, _EVENTS), config
        starts = h.basket_offsets
        ends = np.flatnonzero(h.ages[starts[:-1]])
        before, after = _faded(h, ends, config.fade, item_count), _faded(h, ends + 1, 1, item_count, 1)
        shared = _faded(h, np.flatnonzero(np.diff(starts) > 1), 1, item_count, 1)
        self._inputs = before.T.tocsr()
        self._terms = [
            (self._inputs, after),
            (config.together * after.T.tocsr(), before),
            (config.together * shared.T.tocsr(), shared),
        ]
        self._diagonal = before.power(2).sum(0) + np.float32(config.ridge)

    def _products(self, items: Ints) -> Iterator[tuple[Ints, Matrix]]:
        work = sum(
            left[items].astype(bool) @ np.diff(right.indptr).astype(np.int64) for left, right in self._terms
        )
        for part in np.split(items, np.flatnonzero(np.diff(np.cumsum(work) // _ENTRIES)) + 1):
            later, earlier, mates = (left[part] @ right for left, right in self._terms)
            mates.data[mates.indices == np.repeat(part, np.diff(mates.indptr))] = 0  # no item is its own mate
            yield part, later + earlier + mates

    def diagonal_rows(self, items: Ints) -> Iterator[Matrix]:
        for part, rows in self._products(items):
            rows.data /= np.repeat(self._diagonal[part], np.diff(rows.indptr))
            yield _strongest(rows, self._config.neighbours)

    def solved_rows(self, items: Ints, targets: Ints) -> Matrix:
        inputs = self._inputs[items]
        gram = (inputs @ inputs.T).toarray().astype(np.float64)
        inverse = linalg.inv(gram + self._config.ridge * np.eye(len(items))).astype(np.float32)
        products = np.vstack([rows[:, targets].toarray() for _, rows in self._products(items)])
        top = best(torch.from_numpy(np.maximum(inverse @ products, 0)), self._config.neighbours)
        offsets = np.arange(len(items) + 1) * top.items.shape[1]
        return Matrix(
            (top.scores.ravel(), targets[top.items.ravel()], offsets), (len(items), len(self._diagonal))
        )


def _weights(histories: Histories, counts: Ints, config: LinearConfig) -> Matrix:
    regression = _Regression(histories, len(counts), config)
    order = np.argsort(-counts, kind="stable")
    head, tail = np.split(order, [min(_HEAD, int((counts >= _HEAD_EVENTS).sum()))])
    solved = [regression.solved_rows(head, order[:_HEAD_TARGETS])] if len(head) else []
    weights = sparse.vstack([*solved, *regression.diagonal_rows(tail)], "csr")[np.argsort(order)]
    weights.eliminate_zeros()
    return weights


class Linear(Model):
    config_type = LinearConfig
    config: LinearConfig

    def __init__(self, config: LinearConfig, weights: Matrix, counts: Tensor) -> None:
        self.config, self._weights, self._counts = config, weights, counts
        self.item_count = len(counts)
        # Far below any weight, so popularity only orders the items that the history says nothing of.
        self._floor = untied(counts.float().log1p()[None]) * 2.0**-30

    @classmethod
    def fit(cls, task: Task, config: LinearConfig, run: Run) -> Self:
        counts = np.bincount(task.histories.items, minlength=task.item_count)
        return cls(config, _weights(task.histories, counts, config), on(run.device, counts))

    def predictions(self, histories: Histories) -> Entries:
        """None is negative."""
        h, matrix = cut_baskets(histories, _EVENTS), self._weights
        weights, items, lengths = _recent(h, h.baskets[h.offsets[1:] - 1], self.config.fade)
        sizes = matrix.indptr[items + 1] - matrix.indptr[items]
        entries, rows = (
            ranges(matrix.indptr[items], sizes),
            np.repeat(np.arange(len(h)) * self.item_count, lengths),
        )
        places, inverse = np.unique(np.repeat(rows, sizes) + matrix.indices[entries], return_inverse=True)
        return Entries(
            places, np.bincount(inverse, matrix.data[entries] * np.repeat(weights, sizes)).astype(np.float32)
        )

    def score(self, query: Query) -> Tensor:
        scores = self._floor.repeat(len(query), 1)
        self.predictions(query.histories).add_to(scores, np.ones(len(query), np.float32))
        return scores

    def state(self) -> State:
        weights = self._weights
        arrays = {
            "values": weights.data,
            "items": weights.indices.astype(np.int32),
            "offsets": weights.indptr,
        }
        return State({"counts": self._counts, **{name: torch.from_numpy(a) for name, a in arrays.items()}})

    @classmethod
    def restore(cls, state: State, config: LinearConfig, device: torch.device) -> Self:
        counts = state.tensors["counts"]
        parts = tuple(state.tensors[name].numpy() for name in ("values", "items", "offsets"))
        return cls(config, Matrix(parts, (len(counts), len(counts))), counts.to(device))
