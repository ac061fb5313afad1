"""A weighted sum of the signals, with weights that slide with the length of the history."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from asrep.data.histories import Floats, Ints
from asrep.models.auto.signals import Signals
from asrep.scoring.query import Cases, Query
from asrep.scoring.ranking import best, chunks, eligible_scores

# Where a fit starts and is drawn back to, and what a log with nothing to hold out gets. Signals of one
# name share the weight.
_USUAL = {
    "network": 1.5,
    "content": 0.7,
    "trend": 1.8,
    "popularity": -0.6,
    "follows": 1.5,
    "goes with": 1.0,
    "bought": 2.5,
    "often bought": 1.3,
    "lately bought": 1.5,
}
_PULL = 0.3  # towards the usual weights, against the sum of NDCG over the cases
_SHARPNESS = 2.0
_LEADERS, _DRAWS = 48, 80  # the rivals of a case
_FLATTENING = 0.35  # of the scores, so that the draws also cover what other weights would rank high
_TARGETS = 4  # the most that a case gives
_STEPS = 25


def _shares(lengths: Ints) -> Floats:
    """[requests, 2]: how much of the weights for one event, and of those for very many, each gets."""
    short = (lengths**-0.5).astype(np.float32)
    return np.column_stack([short, 1 - short])


@dataclass(frozen=True, eq=False)
class Blend:
    signals: Signals
    weights: Floats  # [2, signals] for a history of one event, and for a very long one

    @classmethod
    def usual(cls, signals: Signals) -> "Blend":
        names = signals.names
        weights = np.array([_USUAL[name] / names.count(name) for name in names], np.float32)
        # The negative weight only takes out what the networks and the trend both know.
        weights[names.index("popularity")] *= 1 if {"network", "trend"} <= set(names) else -0.25
        return cls(signals, np.stack([weights, weights]))

    def over(self, signals: Signals) -> "Blend":
        """These weights for other signals. One that is new here gets its usual weight."""
        weights, old, new = (
            Blend.usual(signals).weights,
            np.array(self.signals.names),
            np.array(signals.names),
        )
        for name in set(old) & set(new):
            weights[:, new == name] = self.weights[:, old == name]
        return Blend(signals, weights)

    @property
    def item_count(self) -> int:
        return self.signals.trend.item_count

    def weights_for(self, lengths: Ints) -> Floats:
        shares = _shares(lengths)
        weights: Floats = shares[:, :1] * self.weights[0] + shares[:, 1:] * self.weights[1]
        return weights

    def score(self, query: Query) -> Tensor:
        return self.signals.of(query).scores(self.weights_for(query.histories.lengths))


@dataclass(frozen=True, eq=False)
class Sample:
    """Held-out cases, reduced to what an estimate of their targets' ranks under any weights needs."""

    signals: Tensor  # [cases, targets + rivals, signals]
    counts: Tensor  # [cases, targets, rivals] how many items of the catalogue each rival stands for
    gains: Tensor  # [cases, targets] the weight of each target in its case's NDCG; 0 for a certain miss
    shares: Tensor  # [cases, 2]

    def take(self, rows: Ints) -> "Sample":
        return Sample(self.signals[rows], self.counts[rows], self.gains[rows], self.shares[rows])


def _rivals(scores: Tensor, random: np.random.Generator) -> tuple[Ints, Floats]:
    """The leaders, and a draw from the rest at even steps through their flattened probabilities."""
    leaders = best(scores, _LEADERS).items
    chances = (
        scores.scatter(1, torch.from_numpy(leaders.clip(0)), -torch.inf)
        .mul_(_FLATTENING)
        .softmax(1)
        .nan_to_num_()
    )
    totals = chances.cumsum(1)
    steps = torch.from_numpy((np.arange(_DRAWS) + random.random((len(scores), 1))) / _DRAWS).float()
    drawn = torch.searchsorted(totals, steps * totals[:, -1:])
    counts = (_DRAWS * chances.gather(1, drawn)).reciprocal().nan_to_num_(posinf=0)
    return np.hstack([leaders.clip(0), drawn.numpy()]), np.hstack([leaders >= 0, counts.numpy()])


def sample(blend: Blend, cases: Cases, random: np.random.Generator) -> Sample:
    width = min(int(cases.targets.lengths.max()), _TARGETS)
    order, parts = [], []
    for rows in chunks(cases.query, blend.item_count):
        chunk, places = cases.take(rows), np.arange(len(rows))[:, None]
        scores = eligible_scores(blend, chunk.query, repeats=blend.signals.repeats).cpu()
        rivals, counts = _rivals(scores, random)
        # Even steps through a basket take each of its items about equally often.
        steps = (np.arange(width) + random.random((len(rows), 1))) / width * chunk.targets.lengths[:, None]
        targets = chunk.targets.items[chunk.targets.offsets[:-1, None] + steps.astype(np.int64)]
        known = targets < blend.item_count
        targets = targets * known
        gains = (known & np.isfinite(scores.numpy()[places, targets])) / np.float32(width)
        values = blend.signals.of(chunk.query).values(np.hstack([targets, rivals]))
        parts.append((values, counts[:, None] * (rivals[:, None] != targets[:, :, None]), gains))
        order.append(rows)
    back = np.argsort(np.concatenate(order))
    signals, counted, weighted = (
        torch.from_numpy(np.concatenate(part)[back]) for part in zip(*parts, strict=True)
    )
    return Sample(signals, counted, weighted, torch.from_numpy(_shares(cases.query.histories.lengths)))


def fitted(start: Blend, sample: Sample) -> Blend:
    """The weights with the best smoothed NDCG: each rival counts towards a rank by a sigmoid of its lead."""
    origin, width = torch.from_numpy(start.weights), sample.gains.shape[1]
    weights = origin.clone().requires_grad_()
    search = torch.optim.LBFGS([weights], max_iter=_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        search.zero_grad()
        scores = (sample.signals * (sample.shares @ weights)[:, None]).sum(2)
        leads = scores[:, None, width:] - scores[:, :width, None]
        ranks = 1 + ((_SHARPNESS * leads).sigmoid() * sample.counts).sum(2)
        total = _PULL / 2 * (weights - origin).square().sum() - (sample.gains / (1 + ranks).log2()).sum()
        torch.autograd.backward(total)
        return total.detach()

    search.step(loss)
    return Blend(start.signals, weights.detach().numpy())
