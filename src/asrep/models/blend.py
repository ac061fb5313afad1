"""How `auto` combines its signals: a weighted sum, with weights that depend on the request's context."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from asrep.data.histories import DAY, NO_TIME, SECOND, VISIT, Floats
from asrep.kernels import dense
from asrep.models.base import State
from asrep.models.signals.base import Signal
from asrep.models.signals.recency import Recency
from asrep.runtime.caching import cached_property
from asrep.scoring.prediction import Prediction, SparseFeatures, Term
from asrep.scoring.query import Query

Contexts = Mapping[str, ArrayLike]  # by name: [requests] a fact of each request that weights depend on
_LIVE = 2 * 3600 * SECOND  # counts of this age are half live
REPEAT_CORRECTION = "repeat_correction"  # its name among the terms of a prediction


def contexts_of(query: Query, end: int) -> Contexts:
    """The contexts of `auto`, for a log that ends at `end`. Spans of time are on a logarithmic scale."""
    h, recent = query.histories, query.recent
    facts = query.at, h.last_times, h.lengths, recent.basket_sizes[recent.offsets[1:] - 1]
    # In plain Python, which for one request takes a fifth of NumPy's time.
    rows = [_contexts(end, *each) for each in zip(*(column.tolist() for column in facts), strict=True)]
    return {name: [row[name] for row in rows] for name in CONTEXTS}


def _contexts(end: int, at: int, last: int, events: int, newest_basket: int) -> dict[str, float]:
    timed, now = last != NO_TIME, end if at == NO_TIME else at
    away, age = max(now - last, 0) if timed else 0, max(now - end, 0)
    return {
        "always": 1,
        "short history": events**-0.5,
        "same visit": timed and at != NO_TIME and away <= VISIT,
        "days away": math.log1p(away / DAY) / 4,
        "no times": not timed,
        "later": timed and at == NO_TIME,  # the request is about some time after the log, as an export is
        "age of counts": math.log1p(age / DAY) / 2,
        "large basket": 1 - newest_basket**-0.5,
        "live counts": (at != NO_TIME) * 0.5 ** (age / _LIVE),
    }


# Stored weights refer to these, so none may change its meaning. A new one goes last.
CONTEXTS = tuple(_contexts(0, 0, 0, 1, 1))


def _within(values: Floats, bounds: Floats) -> Floats:
    held: Floats = np.minimum(np.maximum(values, bounds[0]), bounds[1])  # `clip` is much slower to call
    return held


@dataclass(frozen=True, eq=False)
class RepeatCorrection:
    """A small network that adjusts the scores of a user's own items, from all their features and the context.

    A habit and a trend are two separate reasons to buy, which a weighted sum of logarithms cannot express.
    """

    bounds: Floats  # [2, inputs] the least and the greatest value in the validation set
    hidden_weights: Floats  # [inputs, hidden]
    hidden_bias: Floats
    output_weights: Floats  # [hidden]

    def __call__(self, inputs: Floats) -> Floats:
        hidden = dense.product(_within(inputs, self.bounds), self.hidden_weights, self.hidden_bias)
        corrections: Floats = np.vecdot(np.maximum(hidden, 0), self.output_weights)
        return corrections


@dataclass(frozen=True, eq=False)
class Blend:
    """The weights of the signals. A request's weights are its context times these."""

    weights: Mapping[str, Floats]  # by the signal's name: [contexts, its features]
    # [2, contexts] the least and greatest value that the weights were fitted on. Requests are held to it.
    bounds: Floats
    correction: RepeatCorrection | None = None
    contexts: Sequence[str] = CONTEXTS

    @classmethod
    def constant(cls, weights: Mapping[str, list[float]], contexts: Sequence[str] = CONTEXTS) -> Self:
        """The same weights in every context."""
        always = np.eye(len(contexts), dtype=np.float32)[0]
        return cls(
            {name: np.outer(always, np.array(row, np.float32)) for name, row in weights.items()},
            np.stack([always] * 2),
            contexts=contexts,
        )

    @classmethod
    def default(cls, signals: Mapping[str, Signal]) -> Self:
        """Each signal's default weights."""
        return cls.constant({name: list(signal.features.values()) for name, signal in signals.items()})

    @cached_property
    def matrix(self) -> Floats:
        """[contexts, features] all the weights side by side."""
        return np.hstack(list(self.weights.values()))

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each signal is in `matrix`."""
        ends = np.cumsum([own.shape[1] for own in self.weights.values()]).tolist()
        return dict(zip(self.weights, map(slice, [0, *ends], ends), strict=False))

    def split(self, matrix: Floats) -> dict[str, Floats]:
        """The columns of each signal, in anything laid out as `matrix` is."""
        return {name: matrix[:, columns] for name, columns in self.columns.items()}

    def table(self, contexts: Contexts) -> Floats:
        """[requests, contexts] those that this blend has weights for."""
        return np.array([contexts[name] for name in self.contexts], np.float32).T

    def predict(self, terms: Mapping[str, Term], named: Contexts, item_count: int) -> Prediction:
        contexts = _within(self.table(named), self.bounds)
        weights = self.split(dense.product(contexts, self.matrix))
        weighted = {name: (terms[name], own) for name, own in weights.items()}
        if self.correction is not None:
            recency = terms[Recency.name]
            assert isinstance(recency, SparseFeatures)
            own = recency.pairs
            features = (
                recency.values if name == Recency.name else terms[name].features(own) for name in weights
            )
            corrections = self.correction(np.concatenate([*features, contexts.repeat(own.lengths, 0)], 1))
            weighted[REPEAT_CORRECTION] = (
                SparseFeatures(own, corrections[:, None], item_count),
                contexts[:, :1],
            )
        return Prediction(weighted, item_count)

    def state(self) -> State:
        parts = State.of_parts(
            weights=State(self.weights, {"signals": list(self.weights), "contexts": list(self.contexts)}),
            correction=State(vars(self.correction) if self.correction else {}),
        )
        return State({**parts.arrays, "bounds": self.bounds}, parts.choices)

    @classmethod
    def restore(cls, state: State, unnamed: Sequence[str] = CONTEXTS) -> Self:
        """Format 2 did not store the names of the contexts, which were the first of `unnamed`."""
        weights, correction = state.part("weights"), state.part("correction").arrays
        return cls(
            {name: weights.arrays[name] for name in weights.choices["signals"]},
            state.arrays["bounds"],
            RepeatCorrection(**correction) if correction else None,
            weights.choices.get("contexts", unnamed[: state.arrays["bounds"].shape[1]]),
        )
