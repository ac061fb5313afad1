"""What a network minimises."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from asrep.data.histories import Histories, Ints
from asrep.errors import InputError
from asrep.nn import losses, ops
from asrep.nn.network import Network
from asrep.nn.ops import Noise
from asrep.nn.packing import Packed, on
from asrep.training.examples import Batch, masked_baskets, next_baskets, windows
from asrep.training.loop import Pass, Window
from asrep.training.negatives import SharedNegatives, outside
from asrep.training.settings import NetworkConfig


@dataclass(frozen=True, eq=False)
class Lesson:
    """The histories that a stage learns from, and what it predicts of them."""

    histories: Histories
    mask_rate: float = 0.0  # for a bidirectional network
    horizon: int = 1  # see `next_baskets`
    fade: float = 1.0
    augment: Callable[[np.random.Generator], Histories] | None = None  # each epoch's histories
    window: Window = field(default_factory=Window)


def has_sequences(histories: Histories) -> bool:
    return bool(histories.opens.sum() > np.count_nonzero(histories.lengths))


class SequenceObjective:
    def __init__(self, network: Network, lesson: Lesson, config: NetworkConfig) -> None:
        if not has_sequences(lesson.histories):
            raise InputError(
                "No training history has two events at different times, so there is no order to learn. "
                "Use a longer log, or a model that needs none, such as 'trending'."
            )
        self._network, self._lesson, self._config = network, lesson, config
        self._item_count = len(network.items)
        self._negatives = SharedNegatives(lesson.histories, self._item_count)

    def __call__(self, random: np.random.Generator) -> Pass:
        lesson, config = self._lesson, self._config
        histories = lesson.augment(random) if lesson.augment else lesson.histories
        bidirectional = self._network.shape.bidirectional
        # A bidirectional network reads the predicted basket too, so its windows are one shorter.
        length = max(config.max_length - bidirectional, 1)
        examples, sources = windows(histories, length, int(random.integers(1 << 32)), every=config.windows)

        def loss(rows: Ints, random: np.random.Generator) -> tuple[Tensor, float]:
            chosen = examples.take(rows)
            if bidirectional:
                batch = masked_baskets(chosen, lesson.mask_rate, random)
            else:
                batch = next_baskets(chosen, lesson.horizon, lesson.fade)
            return self._loss(batch, lambda: histories.take(sources[rows]), random)

        return Pass(examples.lengths, loss)

    def _loss(
        self, batch: Batch, whole: Callable[[], Histories], random: np.random.Generator
    ) -> tuple[Tensor, float]:
        network, config, device = self._network, self._config, self._network.positions.device
        inputs, targets = np.maximum(batch.inputs.items, 0), batch.targets
        full = config.loss == "softmax" or (config.loss != "bce" and self._item_count <= config.negatives)
        if config.loss == "bce":
            negatives = outside(whole(), batch.owners, self._item_count, random)
        elif full:
            negatives = np.arange(self._item_count)
        else:
            negatives, bias = self._negatives.draw(config.negatives, random)

        # One lookup of the items in play, so that nothing else in the step grows with the catalogue.
        used, places = np.unique(np.concatenate([inputs, targets.items, negatives]), return_inverse=True)
        inputs, positives, negatives = np.split(places, np.cumsum([len(inputs), len(targets.items)]))
        vectors = network.items(on(device, used))
        packed = Packed(batch.inputs, batch.wanted, not network.shape.bidirectional, device)
        noise = Noise(config.dropout, random) if config.dropout else None
        with ops.mixed_precision(device):
            states = network(vectors.index_select(0, on(device, inputs)), packed, noise).float()

        weight = float(targets.weights.sum())
        targets = replace(targets, items=positives)
        if config.loss == "bce":
            loss = losses.binary(states, vectors, targets, negatives)
        elif full:
            loss = losses.softmax(states, vectors, targets)
        else:
            loss = losses.sampled_softmax(states, vectors, targets, negatives, bias)
        if config.l2:
            table = vectors if network.items.ids.sparse else network.items.ids.weight
            loss = loss + weight * config.l2 / 2 * (table.square().sum() + network.positions.square().sum())
        return loss, weight
