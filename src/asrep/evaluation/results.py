"""What `evaluate` returns. `dataclasses.asdict` of an `Evaluation` is what `evaluate --json` prints."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from asrep.evaluation.statistics import Difference


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How the figures were made. A case is one user at one cut-off."""

    log: str
    split: str  # "last", "time", or "saved" for a shipped model on later events
    validation_cutoffs: tuple[str | None, ...]  # ISO times; None where nothing could be validated on
    test_cutoffs: tuple[str, ...]
    events: int
    dropped: Mapping[str, int]  # rows of the log, by reason
    users: int  # scored with a history
    cases: int
    newcomers: int  # cases with no history, which are outside the headline figures
    skipped: Mapping[str, int]  # histories not scored, by reason, summed over the cut-offs
    targets: int  # held-out items of the cases with a history
    unreachable: Mapping[str, int]  # those that no model could have listed, by reason
    candidates: int  # at the last cut-off
    repeats: bool
    negatives: int
    seeds: tuple[int, ...]
    baseline: str | None  # None where only one model was scored
    notes: tuple[str, ...]
    replay_cases: int = 0
    replay_baseline: str | None = None
    discovery_baseline: str | None = None
    refresh_days: float | None = None  # None where the counts stay as they were at the cut-off
    target_types: tuple[str, ...] = ()  # none means every event


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Mean metrics over some cases, by name: "recall@10", "ndcg@10", "mrr" and so on. Empty without cases."""

    full: Mapping[str, float]
    sampled: Mapping[str, float]
    users: int
    cases: int
    # 95%, as intervals["full"]["ndcg@10"].
    intervals: Mapping[str, Mapping[str, tuple[float, float]]] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class ModelFigures(Figures):
    """One model's figures over the users with a history, and the same by group."""

    by_length: Mapping[str, Figures] = field(repr=False)
    by_seed: Mapping[str, Figures] = field(repr=False)
    newcomers: Figures | None = field(repr=False)
    # As versus_baseline["full"]["ndcg@10"], corrected for the number of models. None for the baseline.
    versus_baseline: Mapping[str, Mapping[str, Difference]] | None = field(repr=False)
    coverage: float  # the share of candidates that are in someone's top 10
    popularity: float  # the mean number of training events of the items in those lists
    own_share: float = 0.0  # the share of their places that went to the user's own items
    settings: Mapping[str, object] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)  # what validation decided, at the last cut-off
    # As docs/evaluation.md describes them; None where the task was not asked for, or had no cases.
    replay: Mapping[str, Any] | None = field(default=None, repr=False)
    first: Mapping[str, Any] | None = field(default=None, repr=False)
    discovery: Mapping[str, Any] | None = field(default=None, repr=False)
    together: Mapping[str, Any] | None = field(default=None, repr=False)
    audience: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Evaluation:
    """The figures of each model by its name, and how they were made."""

    protocol: Protocol
    models: Mapping[str, ModelFigures]
