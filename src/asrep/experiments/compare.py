"""Fit several models on the same folds, and score them on the same cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from asrep.data.histories import Histories, Ints, iso_time
from asrep.errors import InputError
from asrep.evaluation.case_results import CaseResults, score_cases
from asrep.evaluation.folds import Fold, Folds
from asrep.experiments.plan import Plan
from asrep.models.base import Model
from asrep.models.choice import Choice, ConfigSource, choose, choose_many
from asrep.runtime.progress import say
from asrep.runtime.run import Epoch, Run

SAVED = "saved"
SIMPLE_BASELINES = ("popular", "trending", "buy-again")
MAX_SEEDS = 100
_EXAMPLES = 4
_SHORT = 4  # events; histories up to this long are equally good examples


@dataclass(frozen=True, eq=False, kw_only=True)
class Attempt:
    """What is kept of one model at one cut-off with one seed. The model itself may be too large to keep."""

    fold: Fold
    seed: int
    outcomes: CaseResults
    settings: Mapping[str, object]
    notes: tuple[str, ...]
    record: tuple[Epoch, ...]
    priors: Histories | None  # of the fold's `example_cases`


@dataclass(frozen=True, eq=False)
class Comparison:
    plan: Plan
    seeds: Sequence[int]
    baseline: str | None  # as the user chose it
    # By model: every cut-off with the first seed, then every cut-off with the next.
    attempts: dict[str, list[Attempt]] = field(default_factory=dict)

    def latest(self, name: str) -> Attempt:
        """At the last cut-off, with the first seed."""
        return self.attempts[name][len(self.plan.periods) - 1]


def example_cases(fold: Fold) -> Ints:
    """A few cases of `fold.everyone` to show, drawn blind to how any model does. Short ones come first."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(fold.lengths))
    lengths = np.maximum(fold.everyone.query.histories.lengths[shuffled], _SHORT)
    return shuffled[np.argsort(lengths, kind="stable")[:_EXAMPLES]]


def compare(
    plan: Plan,
    run: Run,
    *,
    models: Sequence[str] | None = None,
    config: ConfigSource = None,
    settings: Mapping[str, object] | None = None,
    baseline: str | None = None,
    seeds: int = 1,
) -> Comparison:
    """With no `models`, the default model (or the config's, or the saved one) meets the simple baselines."""
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds is how many seeds to run, from 1 to {MAX_SEEDS}, not {seeds}.")
    names = list(models or _usual_models(plan, config))
    if baseline is not None and not (plan.saved and baseline == SAVED):
        names.append(baseline)
    choices = choose_many(names, config, settings or {})
    runs = [replace(run, seed=run.seed + step) for step in range(seeds)]
    comparison = Comparison(plan, [each.seed for each in runs], baseline)
    for each in runs:
        for folds in plan.periods:
            _run_period(comparison, choices, folds, each)
    return comparison


def _usual_models(plan: Plan, config: ConfigSource) -> list[str]:
    own = [] if plan.saved and config is None else [choose(None, config, {}).name]
    suits = True, plan.events.timed, plan.repeats
    return own + [name for name, suited in zip(SIMPLE_BASELINES, suits, strict=True) if suited]


def _run_period(comparison: Comparison, choices: Sequence[Choice], folds: Folds, run: Run) -> None:
    plan, fold = comparison.plan, folds.test
    examples = fold.everyone.query.histories.take(example_cases(fold))

    def score(name: str, chosen: Model, model: Model, fallback: Model | None, *notes: str) -> None:
        outcomes = score_cases(
            model, fallback, fold.everyone, repeats=plan.repeats, lengths=fold.lengths, seed=run.seed
        )
        attempt = Attempt(
            fold=fold,
            seed=run.seed,
            outcomes=outcomes,
            settings=model.config.model_dump(mode="json"),
            notes=(*notes, *chosen.notes),
            record=chosen.record,
            priors=model.priors(examples),
        )
        comparison.attempts.setdefault(name, []).append(attempt)

    if plan.saved:
        score(SAVED, plan.saved.model, plan.saved.model, plan.saved.fallback, plan.saved.note)
    fallback = None
    if not fold.lengths.all():
        _, fallback = plan.fit(choose("trending", None, {}), folds, replace(run, progress=False))
    for choice in choices:
        if run.progress:
            until = "" if fold.cutoff is None else f" up to {iso_time(fold.cutoff)}"
            say(f"Fitting {choice.name}{until}" + (f", seed {run.seed}" if comparison.seeds[1:] else ""))
        score(choice.name, *plan.fit(choice, folds, run), fallback)
