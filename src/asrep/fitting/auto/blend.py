"""Fitting the blend: its weights by context, and the correction for a user's own items."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from asrep.data.histories import Bools, Floats, Histories, Ints
from asrep.kernels.sparse import Pairs
from asrep.models.blend import Blend, RepeatCorrection
from asrep.models.signals.recency import Recency
from asrep.scoring.prediction import Term
from asrep.scoring.query import Cases, Query
from asrep.scoring.ranking import best, chunks, eligible_scores

_TARGETS = 16  # the most that a case gives
_LEADERS, _DRAWS = 40, 50  # the rivals of a case
_FLATTENING = 0.5  # of the scores, so that the draws also cover what other weights would rank high
_OWN_DRAWS = 0.5  # beside a weight of one for the whole catalogue
_SHARPNESS = 1.5
_LIKELIHOOD = 0.03  # the weight of cross-entropy beside NDCG: it steadies the fit and keeps scores log-odds
_PULL, _CONTEXT_PULL = 1.0, 10.0  # towards the default weights, against the sum of the gain over the cases
STEPS, _BATCH, _RATE = 300, 256, 0.05
_HIDDEN, _CORRECTED_FROM = 16, 500  # own items among the targets, for a correction to be fitted


@dataclass(frozen=True, eq=False)
class Sample:
    """Validation cases, reduced to what an estimate of their targets' ranks under any weights needs."""

    features: Floats  # [cases, targets + rivals, features], laid out as `Blend.matrix`
    contexts: Floats  # [cases, CONTEXTS]
    gains: Floats  # [cases, targets] each one's weight in its case's NDCG; 0 for none or a certain miss
    counts: Floats  # [cases, targets + rivals] how many items of the catalogue each stands for

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))


class Blended(Protocol):
    """What a blend weighs: `auto`, or `together`."""

    item_count: int

    def terms(self, query: Query) -> dict[str, Term]: ...

    def contexts(self, query: Query) -> Floats: ...


def _rivals(
    scores: Floats, own: Histories, held: Histories, targets: Ints, random: np.random.Generator
) -> tuple[Ints, Floats]:
    """The leaders and a draw from the rest; and how many items each of `targets` and of these stands for.

    The draw takes even steps through flattened probabilities, of which a user's `own` items have a fixed
    share. A target counts as if it had been drawn. Otherwise the fit would learn that whatever is seldom
    drawn is a target.
    """
    rows, leaders = np.arange(len(scores))[:, None], best(scores, _LEADERS)
    leading = scores[rows, targets] >= leaders.scores[:, -1:]
    scores[rows, leaders.items.clip(0)] = -np.inf
    chances = torch.from_numpy(scores).mul_(_FLATTENING).softmax(1).nan_to_num_().numpy()
    own_chances = chances[own.owners, own.items]
    chances[own.owners, own.items] += (
        _OWN_DRAWS * own_chances / (np.bincount(own.owners, own_chances) + 1e-30)[own.owners]
    )
    of_targets = chances[rows, targets]
    chances[held.owners, held.items] = 0
    totals = torch.from_numpy(chances).cumsum(1)
    steps = torch.from_numpy((np.arange(_DRAWS) + random.random((len(scores), 1))) / _DRAWS).float()
    drawn = torch.searchsorted(totals, steps * totals[:, -1:]).clamp_(max=scores.shape[1] - 1).numpy()
    step, of_drawn = totals[:, -1:].numpy() / _DRAWS, chances[rows, drawn]
    missed = np.isin(
        rows * scores.shape[1] + leaders.items, held.owners * scores.shape[1] + held.items, kind="sort"
    )
    padding = (0, 0), (0, _LEADERS - leaders.items.shape[1])
    counts = [
        np.where(leading, 1, np.maximum(step / np.maximum(of_targets, 1e-12), 1)),
        np.pad((leaders.items >= 0) & ~missed, padding),
        np.where(of_drawn > 0, step / np.maximum(of_drawn, 1e-12), 0),
    ]
    return np.hstack([np.pad(leaders.items.clip(0), padding), drawn]), np.hstack(counts, dtype=np.float32)


def targets_a_case(targets: Histories) -> int:
    """Enough for most of these baskets."""
    return min(int(np.quantile(targets.lengths, 0.9, method="higher")), _TARGETS)


def sample(
    model: Blended, blend: Blend, cases: Cases, random: np.random.Generator, *, repeats: bool, most: int
) -> list[Sample]:
    """The features of each case's targets, and of rivals drawn under `blend`. The cases come in any order.

    A case gives at most `most` targets; see `targets_a_case`.
    """
    parts, ideal = [], np.cumsum(1 / np.log2(np.arange(2, 12)))
    for rows in chunks(cases.query, model.item_count):
        chunk, places = cases.take(rows), np.arange(len(rows))[:, None]
        terms, contexts, held = model.terms(chunk.query), model.contexts(chunk.query), chunk.targets
        scores = eligible_scores(
            blend.predict(terms, contexts, model.item_count), chunk.query, repeats=repeats
        )
        # Even steps through a large basket take each of its items about equally often.
        sizes, slots = held.lengths[:, None], np.arange(most)
        strides = np.maximum(sizes / most, 1)
        steps = (slots + random.random((len(rows), 1))) * strides
        targets = held.items.take(held.offsets[:-1, None] + steps.astype(np.int64), mode="clip")
        usable = (slots < sizes) & (targets < model.item_count)
        targets = targets * usable
        gains = (usable & np.isfinite(scores[places, targets])) * strides / ideal.take(sizes - 1, mode="clip")
        own, known = chunk.query.histories.distinct(), held.keep(held.items < model.item_count)
        rivals, counts = _rivals(scores, own, known, targets, random)
        pairs = Pairs.of_table(np.hstack([targets, rivals]))
        features = np.hstack([terms[name].features(pairs) for name in blend.weights])
        parts.append(
            Sample(
                features.reshape(len(rows), -1, features.shape[1]), contexts, gains.astype(np.float32), counts
            )
        )
    return parts


def _whitening(values: Floats, floor: float) -> Tensor:
    """[columns, columns] a map to unit spread and no correlation, so that Adam takes even steps."""
    spreads, directions = np.linalg.eigh(values.T.astype(np.float64) @ values / len(values))
    return torch.from_numpy((directions / np.sqrt(spreads.clip(0) + floor)) @ directions.T).float()


class _Correction(torch.nn.Module):
    """A `RepeatCorrection` while it is trained, on standardised inputs."""

    def __init__(self, inputs: Floats, random: np.random.Generator) -> None:
        super().__init__()
        self._bounds = np.stack([inputs.min(0), inputs.max(0)])
        self._mean, self._spread = torch.from_numpy(inputs.mean(0)), torch.from_numpy(inputs.std(0) + 0.05)
        start = random.standard_normal((inputs.shape[1], _HIDDEN), np.float32) / inputs.shape[1] ** 0.5
        self.hidden = torch.nn.Parameter(torch.from_numpy(start))
        self.bias, self.output = (torch.nn.Parameter(torch.zeros(_HIDDEN)) for _ in range(2))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, (inputs - self._mean) / self._spread, self.hidden).relu() @ self.output

    @torch.no_grad()
    def fitted(self) -> RepeatCorrection:
        weights = self.hidden / self._spread[:, None]
        return RepeatCorrection(
            self._bounds,
            weights.numpy(),
            (self.bias - self._mean @ weights).numpy(),
            self.output.numpy(force=True),
        )


class _AdamW:
    """AdamW over some tensors. PyTorch's class imports its compiler, which takes longer than a small fit."""

    def __init__(self, tensors: list[Tensor], rate: float, decay: float) -> None:
        self._tensors, self._rate, self._decay = tensors, rate, decay
        self._means, self._squares = ([torch.zeros_like(each) for each in tensors] for _ in range(2))
        self._steps = [torch.zeros(()) for _ in tensors]

    @torch.no_grad()
    def step(self, scale: float) -> None:
        """Use up the gradients, at `scale` times the learning rate."""
        gradients = [each.grad for each in self._tensors if each.grad is not None]
        adamw(
            self._tensors,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._rate * scale,
            weight_decay=self._decay,
            eps=1e-8,
            maximize=False,
        )
        for each in self._tensors:
            each.grad = None


def _own_inputs(features: Floats, contexts: Floats, own: Bools) -> Floats:
    return np.hstack([features[own], contexts[own.nonzero()[0]]])


def _gain(scores: Tensor, gains: Tensor, counts: Tensor) -> Tensor:
    """Smoothed NDCG, in which a rival counts towards a rank by a sigmoid of its lead; and log-likelihood."""
    sizes = [gains.shape[1], scores.shape[1] - gains.shape[1]]
    (targets, rivals), (alike, counts) = scores.split(sizes, 1), counts.split(sizes, 1)
    ahead = ((_SHARPNESS * (rivals[:, None] - targets[:, :, None])).sigmoid() @ counts[:, :, None])[:, :, 0]
    others = (rivals + counts.clamp(min=1e-20).log()).logsumexp(1, keepdim=True)
    losses = torch.nn.functional.softplus(others - targets - alike.log())
    total: Tensor = (gains * (1 / ((3 + alike) / 2 + ahead).log2() - _LIKELIHOOD * losses)).sum()
    return total


def fitted(default: Blend, sample: Sample, random: np.random.Generator, steps: int = STEPS) -> Blend:
    """The blend that ranks the sample's targets best, drawn towards `default` where the cases are few."""
    features, contexts, origin = sample.features, sample.contexts, torch.from_numpy(default.matrix)
    leaders = features[:: len(features) // 512 + 1, : sample.gains.shape[1] + _LEADERS]
    by_feature = _whitening((leaders - leaders.mean(1, keepdims=True)).reshape(-1, features.shape[2]), 0.02)
    by_context = _whitening(contexts, 0.1)
    pulls = torch.tensor([_PULL, *[_CONTEXT_PULL] * (contexts.shape[1] - 1)])[:, None]
    shift = torch.zeros_like(origin, requires_grad=True)
    optimisers, correction, own = [_AdamW([shift], _RATE, 0.0)], None, np.zeros(features.shape[:2], bool)
    if Recency.name in default.weights:
        own = features[:, :, default.columns[Recency.name].start] > 0
    if (own[:, : sample.gains.shape[1]] & (sample.gains > 0)).sum() >= _CORRECTED_FROM:
        correction = _Correction(_own_inputs(features, contexts, own), random)
        optimisers.append(_AdamW(list(correction.parameters()), _RATE / 4, 0.1))
    for step in range(steps):
        rows = random.permutation(len(features))[:_BATCH]
        moved, batch = by_context @ shift @ by_feature, features[rows]
        weights = torch.from_numpy(contexts[rows]) @ (origin + moved)
        scores = (weights[:, None] @ torch.from_numpy(batch).mT)[:, 0]
        if correction:
            corrections = correction(torch.from_numpy(_own_inputs(batch, contexts[rows], own[rows])))
            scores = scores + torch.zeros_like(scores).masked_scatter(
                torch.from_numpy(own[rows]), corrections
            )
        gain = _gain(scores, torch.from_numpy(sample.gains[rows]), torch.from_numpy(sample.counts[rows]))
        torch.autograd.backward((pulls * moved.square()).sum() / 2 / len(features) - gain / len(rows))
        for optimiser in optimisers:
            optimiser.step((1 + math.cos(math.pi * step / steps)) / 2)
    matrix = (origin + by_context @ shift @ by_feature).numpy(force=True)
    weights_by_name = {name: np.ascontiguousarray(each) for name, each in default.split(matrix).items()}
    return Blend(
        weights_by_name,
        np.stack([contexts.min(0), contexts.max(0)]),
        correction.fitted() if correction else None,
    )
