"""Fit several models on the same folds, and score them on the same cases."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from asrep.data.dataset import Dataset
from asrep.data.histories import Bools, Histories, Ints, iso_time
from asrep.errors import InputError
from asrep.evaluation.audience_task import score_audience
from asrep.evaluation.case_results import CaseResults, score_cases, score_replay
from asrep.evaluation.folds import Fold, Folds
from asrep.evaluation.together_task import score_together
from asrep.fitting.questions import question_weights
from asrep.models.base import Model, State
from asrep.models.choice import Choice, ConfigSource, choose, choose_many
from asrep.runtime.progress import say
from asrep.runtime.run import Epoch, Run
from asrep.snapshot import AUDIENCE, TOGETHER
from asrep.studies.plan import Plan

SAVED = "saved"
SIMPLE_BASELINES = ("popular", "trending", "buy-again", "recent", "next-item")
NEXT = "next"
TASKS = NEXT, TOGETHER, AUDIENCE
MAX_SEEDS = 100
_OWN_ITEM_RULES = "buy-again", "recent"
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "": 86_400}
_EXAMPLES = 4
_SHORT = 4  # events; histories up to this long are equally good examples


@dataclass(frozen=True, eq=False, kw_only=True)
class Attempt:
    """What is kept of one model at one cut-off with one seed. The model itself may be too large to keep."""

    fold: Fold
    seed: int
    results: CaseResults  # at the cut-off, for `fold.everyone`
    replayed: CaseResults | None  # for `fold.replay`
    first: CaseResults | None  # for `fold.replay.newcomers`
    tasks: Mapping[str, Mapping[str, Any] | None]  # the figures of `together` and `audience`, if asked for
    settings: Mapping[str, object]
    notes: tuple[str, ...]
    record: tuple[Epoch, ...]
    priors: Histories | None  # of the fold's `example_cases`


def days_of(refresh: float | str | None) -> float | None:
    """The period of `--refresh` in days, from a number of days or from text such as "1h" or "5m"."""
    if refresh is None:
        return None
    found = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d\d?)?) *([a-z]*)", str(refresh).strip().replace("H", "h"))
    seconds = float(found[1]) * _SECONDS.get(found[2], 0) if found else 0
    if not found or seconds < 1:
        raise InputError(
            f"--refresh is a number of days, or a period such as 1h, 5m or 30s, of a second or more: "
            f"not {refresh!r}."
        )
    return float(found[1]) / (_SECONDS["d"] / _SECONDS[found[2]])


@dataclass(frozen=True, eq=False)
class Questions:
    """What is scored, and how. See `evaluate`."""

    tasks: Sequence[str] = (NEXT,)
    refresh_days: float | None = None
    catalog_only: bool = False

    def check(self, plan: Plan) -> None:
        if unknown := [task for task in self.tasks if task not in TASKS]:
            raise InputError(f"There is no task {unknown[0]!r}. Tasks: {', '.join(TASKS)}.")
        if plan.split == "last" and (self.refresh_days or set(self.tasks) - {NEXT}):
            raise InputError(
                "--refresh and the tasks together and audience need a log with times, and --split time."
            )
        if self.catalog_only and plan.procedure.catalog is None:
            raise InputError("--catalog-only needs a catalogue. Name it with --catalog.")


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every attempt of every model."""

    plan: Plan
    questions: Questions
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
    questions: Questions | None = None,
) -> Comparison:
    """With no `models`, the default model (or the config's, or the saved one) meets the simple baselines."""
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds is how many seeds to run, from 1 to {MAX_SEEDS}, not {seeds}.")
    questions = questions or Questions()
    questions.check(plan)
    names = list(models or _usual_models(plan, config))
    if baseline is not None and not (plan.saved and baseline == SAVED):
        names.append(baseline)
    choices = choose_many(names, config, settings or {})
    runs = [replace(run, seed=run.seed + step) for step in range(seeds)]
    comparison = Comparison(plan, questions, [each.seed for each in runs], baseline)
    for each in runs:
        for folds in plan.periods:
            _run_period(comparison, choices, folds, each)
    return comparison


def _usual_models(plan: Plan, config: ConfigSource) -> list[str]:
    own = [] if plan.saved and config is None else [choose(None, config, {}).name]
    suits = True, plan.events.timed, plan.repeats, plan.repeats, True
    return own + [name for name, suited in zip(SIMPLE_BASELINES, suits, strict=True) if suited]


@dataclass(frozen=True, eq=False)
class _Fitted:
    """A model that is ready for the test, with all that a deployment would have."""

    model: Model
    fallback: Model
    data: Dataset
    parts: Mapping[str, State]
    offered: Bools | None
    notes: tuple[str, ...]
    record: tuple[Epoch, ...] = ()
    any_own_item: bool = False


def _run_period(comparison: Comparison, choices: Sequence[Choice], folds: Folds, run: Run) -> None:
    plan, fold, questions = comparison.plan, folds.test, comparison.questions
    asked = tuple(task for task in (TOGETHER, AUDIENCE) if task in questions.tasks)
    if saved := plan.saved:
        data = replace(saved.data, repeats=plan.repeats)
        shipped = _Fitted(saved.model, saved.fallback, data, saved.parts, saved.offered, (saved.note,))
        comparison.attempts.setdefault(SAVED, []).append(_attempt(comparison, shipped, fold, asked, run))
    _, fallback = plan.fit(choose("trending", None, {}), folds, replace(run, progress=False))
    only_baselines = not saved and all(choice.name in SIMPLE_BASELINES for choice in choices)
    for choice in choices:
        if run.progress:
            until = "" if fold.cutoff is None else f" up to {iso_time(fold.cutoff)}"
            say(f"Fitting {choice.name}{until}" + (f", seed {run.seed}" if comparison.seeds[1:] else ""))
        chosen, model = plan.fit(choice, folds, run)
        # The other questions have simple methods of their own to compare with.
        tasks, parts = asked if only_baselines or choice.name not in SIMPLE_BASELINES else (), {}
        if folds.validation and chosen is not model:
            parts = question_weights(
                chosen, plan.procedure.task(choice, folds.validation, validated=True), run, tasks
            )
        task = plan.procedure.task(choice, fold)
        offered = task.items.catalogued if questions.catalog_only else saved.offered if saved else None
        rare = (
            "Repeats are rare in this log, so only this model, which learns when, may list them.",
        ) * task.rare_repeats
        fitted = _Fitted(model, fallback, task, parts, offered, (*chosen.notes, *rare), chosen.record)
        fitted = replace(fitted, any_own_item=choice.name in _OWN_ITEM_RULES)
        comparison.attempts.setdefault(choice.name, []).append(_attempt(comparison, fitted, fold, tasks, run))


def _attempt(comparison: Comparison, fitted: _Fitted, fold: Fold, tasks: Sequence[str], run: Run) -> Attempt:
    model, data, days, replay = fitted.model, fitted.data, comparison.questions.refresh_days, fold.replay
    figures: dict[str, Mapping[str, Any] | None] = {}
    if replay and TOGETHER in tasks:
        figures[TOGETHER] = score_together(model, fitted.parts.get(TOGETHER), data, replay, days, run.seed)
    if replay and AUDIENCE in tasks:
        figures[AUDIENCE] = score_audience(model, fitted.parts.get(AUDIENCE), data, replay, run.seed)
    return Attempt(
        fold=fold,
        seed=run.seed,
        results=score_cases(
            model,
            fitted.fallback,
            fold.everyone,
            repeats=data.repeats,
            lengths=fold.lengths,
            seed=run.seed,
            offered=fitted.offered,
        ),
        replayed=score_replay(
            model, fitted.fallback, data, replay, days, fitted.offered, any_own_item=fitted.any_own_item
        )
        if replay
        else None,
        first=score_replay(fitted.fallback, fitted.fallback, data, replay.newcomers, days, fitted.offered)
        if replay and replay.newcomers
        else None,
        tasks=figures,
        settings=model.config.model_dump(mode="json"),
        notes=fitted.notes,
        record=fitted.record,
        priors=model.priors(fold.everyone.query.histories.take(example_cases(fold))),
    )
