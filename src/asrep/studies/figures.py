"""From each case's results in a comparison to means, intervals and tests."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from asrep.data.histories import Bools, Ints, iso_time
from asrep.evaluation.case_results import GROUPS, NEWCOMERS
from asrep.evaluation.folds import Fold
from asrep.evaluation.metrics import PerRequest
from asrep.evaluation.negatives import NEGATIVES
from asrep.evaluation.replay import GAPS
from asrep.evaluation.results import Evaluation, Figures, ModelFigures, Protocol
from asrep.evaluation.statistics import Difference, estimate, holm, paired_test
from asrep.studies.compare import SIMPLE_BASELINES, Attempt, Comparison
from asrep.writing import ColumnTypes, Rows, write_table

HEADLINE = "ndcg@10"  # of the full ranking: what names the best model
RANKINGS = ("full", "sampled")
CUTOFF, REPLAY, DISCOVERY, FIRST = "cutoff", "replay", "discovery", "first"
# What is measured, and the field of an `Attempt` that it is taken from.
MEASURES = {CUTOFF: "results", REPLAY: "replayed", DISCOVERY: "replayed", FIRST: "first"}
Tests = dict[str, dict[str, Difference]]


@dataclass(frozen=True, eq=False)
class Pool:
    """One model's cases at every cut-off, each averaged over the seeds."""

    metrics: Mapping[str, Mapping[str, PerRequest]]  # by ranking, then by metric
    hits: PerRequest  # whether the top 10 held any target
    own_share: PerRequest
    users: Ints
    groups: Ints  # indices into GROUPS
    gaps: Ints  # under replay, indices into GAPS

    @classmethod
    def of(cls, attempts: Sequence[Attempt], measure: str = CUTOFF) -> Self | None:
        """For one of `MEASURES`. None if it has no cases."""
        seeds = len({attempt.seed for attempt in attempts})
        scored = [(each.fold, found) for each in attempts if (found := getattr(each, MEASURES[measure]))]
        if not scored:
            return None
        once = scored[: len(scored) // seeds]
        kept: Ints | slice = np.s_[:]

        def pooled(values: Iterable[PerRequest | Bools]) -> PerRequest:
            means: PerRequest = np.concatenate(list(values)).reshape(seeds, -1).mean(0)
            return means[kept]

        def metrics(kind: str) -> dict[str, PerRequest]:
            names = getattr(scored[0][1], kind)
            return {name: pooled(getattr(each, kind)[name] for _, each in scored) for name in names}

        if measure == DISCOVERY:
            kept = np.flatnonzero(~np.isnan(pooled(each.discovery[HEADLINE] for _, each in scored)))
        if measure == CUTOFF:
            users = np.concatenate([fold.rows for fold, _ in once])
            gaps = np.zeros_like(users)
        else:
            replays = [r.newcomers if measure == FIRST else r for fold, _ in once if (r := fold.replay)]
            users = np.concatenate([each.users for each in replays])
            gaps = np.concatenate([each.gap_groups for each in replays])
        pool = cls(
            {"full": metrics("discovery" if measure == DISCOVERY else "full"), "sampled": metrics("sampled")},
            pooled(each.full["recall@10"] > 0 for _, each in scored),
            pooled(each.own_share for _, each in scored),
            users[kept],
            np.concatenate([each.groups for _, each in once])[kept],
            gaps[kept],
        )
        return pool if len(pool.users) or measure == CUTOFF else None

    @property
    def returning(self) -> Bools:
        return np.not_equal(self.groups, GROUPS.index(NEWCOMERS))

    def figures(self, among: Bools) -> Figures:
        users = self.users[among]
        found = {
            ranking: {name: estimate(values[among], users) for name, values in metrics.items() if len(users)}
            for ranking, metrics in self.metrics.items()
        }
        return Figures(
            full={name: each.mean for name, each in found["full"].items()},
            sampled={name: each.mean for name, each in found["sampled"].items()},
            users=len(np.unique(users)),
            cases=len(users),
            intervals={r: {name: (e.low, e.high) for name, e in found[r].items()} for r in RANKINGS},
        )

    def mean(self, metric: str = HEADLINE) -> float:
        """Of the full ranking, over the cases with a history."""
        return float(self.metrics["full"][metric][self.returning].mean())

    def versus(
        self, other: "Pool", ranking: str = "full", metric: str = HEADLINE, among: Bools | None = None
    ) -> Difference:
        among = self.returning if among is None else among
        own, others = (pool.metrics[ranking][metric][among] for pool in (self, other))
        return paired_test(own, others, self.users[among])


def pools_of(comparison: Comparison, measure: str) -> dict[str, Pool]:
    """By model. Empty where the measure has no cases."""
    return {name: pool for name, each in comparison.attempts.items() if (pool := Pool.of(each, measure))}


def summarise(comparison: Comparison) -> Evaluation:
    """The figures of every model, and the protocol."""
    pools = {measure: pools_of(comparison, measure) for measure in MEASURES}
    baselines = {measure: _baseline(comparison, pools[measure]) for measure in (CUTOFF, REPLAY, DISCOVERY)}
    tests = {measure: _tests(pools[measure], name) if name else {} for measure, name in baselines.items()}
    models = {}
    for name, pool in pools[CUTOFF].items():
        replayed: dict[str, Any] = {
            measure: _replay_figures(pools[measure], name, baselines[measure], tests[measure].get(name))
            for measure in (REPLAY, DISCOVERY)
            if pools[measure]
        }
        if REPLAY in replayed:
            replayed[REPLAY]["own_share"] = float(pools[REPLAY][name].own_share.mean())
        if first := pools[FIRST].get(name):
            replayed[FIRST] = _flat(first, first.returning)
        models[name] = replace(_model_figures(comparison, name, pool, tests[CUTOFF].get(name)), **replayed)
    protocol = _protocol(comparison, next(iter(models.values())), baselines[CUTOFF])
    return Evaluation(
        replace(protocol, replay_baseline=baselines[REPLAY], discovery_baseline=baselines[DISCOVERY]), models
    )


def _baseline(comparison: Comparison, pools: Mapping[str, Pool]) -> str | None:
    """By default the strongest simple one, so no gain is claimed over a weak one; else the last model."""
    if len(pools) < 2 or not next(iter(pools.values())).returning.any():
        return None
    simple = [name for name in pools if name in SIMPLE_BASELINES] or list(pools)[-1:]
    return comparison.baseline or max(simple, key=lambda name: pools[name].mean())


def _flat(pool: Pool, among: Bools) -> dict[str, Any]:
    figures = pool.figures(among)
    return {
        **figures.full,
        "users": figures.users,
        "cases": figures.cases,
        "intervals": figures.intervals["full"],
    }


def _replay_figures(
    pools: Mapping[str, Pool], name: str, baseline: str | None, tests: Tests | None
) -> dict[str, Any]:
    pool = pools[name]

    def flat(among: Bools) -> dict[str, Any]:
        versus = {HEADLINE: asdict(pool.versus(pools[baseline], among=among))} if baseline and tests else None
        return {**_flat(pool, among), "versus_baseline": versus}

    return {
        **flat(pool.returning),
        "versus_baseline": tests and {metric: asdict(test) for metric, test in tests["full"].items()},
        "by_length": {GROUPS[group]: flat(pool.groups == group) for group in np.unique(pool.groups)},
        "by_gap": {list(GAPS)[gap]: flat(pool.gaps == gap) for gap in np.unique(pool.gaps)},
    }


def _tests(pools: Mapping[str, Pool], baseline: str) -> dict[str, Tests]:
    tests: dict[str, Tests] = {name: {r: {} for r in RANKINGS} for name in pools if name != baseline}
    for ranking, metrics in pools[baseline].metrics.items():
        for metric in metrics:
            family = [pools[name].versus(pools[baseline], ranking, metric) for name in tests]
            corrected = holm([test.p_value for test in family])
            for name, test, p_value in zip(tests, family, corrected, strict=True):
                tests[name][ranking][metric] = replace(test, p_value=p_value)
    return tests


def _model_figures(comparison: Comparison, name: str, pool: Pool, tests: Tests | None) -> ModelFigures:
    attempts = comparison.attempts[name]
    groups = {GROUPS[group]: pool.figures(pool.groups == group) for group in np.unique(pool.groups)}
    newcomers = groups.pop(NEWCOMERS, None)
    by_seed = {seed: Pool.of([each for each in attempts if each.seed == seed]) for seed in comparison.seeds}
    coverage, popularity = np.mean([_reach(attempt) for attempt in attempts], 0).tolist()
    return ModelFigures(
        **vars(pool.figures(pool.returning)),
        by_length=groups,
        by_seed={str(seed): each.figures(each.returning) for seed, each in by_seed.items() if each},
        newcomers=newcomers,
        versus_baseline=tests,
        coverage=coverage,
        popularity=popularity,
        own_share=float(pool.own_share[pool.returning].sum() / max(pool.returning.sum(), 1)),
        settings=comparison.latest(name).settings,
        notes=comparison.latest(name).notes,
        together=comparison.latest(name).tasks.get("together"),
        audience=comparison.latest(name).tasks.get("audience"),
    )


def _reach(attempt: Attempt) -> tuple[float, float]:
    """The coverage and the popularity of the lists."""
    lists = attempt.results.lists[attempt.results.returning]
    listed = lists[lists >= 0]
    counts = np.bincount(attempt.fold.histories.items, minlength=len(attempt.fold.items))
    return len(np.unique(listed)) / len(counts), counts[listed].sum() / max(len(listed), 1)


def _unreachable(fold: Fold, *, repeats: bool) -> Counter[str]:
    histories, targets, width = fold.cases.query.histories, fold.cases.targets, len(fold.items)
    inside = targets.items < width
    reasons = Counter({"not a candidate": int((~inside).sum())})
    if not repeats:
        seen = np.isin(
            (targets.owners * width + targets.items)[inside], histories.owners * width + histories.items
        )
        reasons["already in the history"] = int(seen.sum())
    return reasons


def _protocol(comparison: Comparison, headline: Figures, baseline: str | None) -> Protocol:
    plan = comparison.plan
    tests = [folds.test for folds in plan.periods]
    validations = [folds.validation for folds in plan.periods if folds.test.cutoff is not None]
    notes = list(plan.events.notes)
    if not plan.saved and any(folds.validation is None for folds in plan.periods):
        notes.append("Too little could be held out to validate on, so models kept their settings as given.")
    return Protocol(
        log=plan.events.name,
        split=plan.split,
        validation_cutoffs=tuple(
            iso_time(fold.cutoff) if fold and fold.cutoff is not None else None for fold in validations
        ),
        test_cutoffs=tuple(iso_time(fold.cutoff) for fold in tests if fold.cutoff is not None),
        events=len(plan.events.histories.items),
        dropped=dict(plan.events.dropped),
        users=headline.users,
        cases=headline.cases,
        newcomers=sum(len(fold.everyone) for fold in tests) - headline.cases,
        skipped=dict(sum((Counter(fold.skipped) for fold in tests), Counter[str]())),
        targets=sum(len(fold.cases.targets.items) for fold in tests),
        unreachable=dict(sum((_unreachable(fold, repeats=plan.repeats) for fold in tests), Counter[str]())),
        candidates=len(tests[-1].items),
        repeats=plan.repeats,
        negatives=NEGATIVES,
        seeds=tuple(comparison.seeds),
        baseline=baseline,
        notes=tuple(notes),
        replay_cases=sum(len(fold.replay or ()) for fold in tests),
        refresh_days=comparison.questions.refresh_days,
        target_types=tuple(plan.events.types[code - 1] for code in plan.events.target_types),
    )


def write_per_user(comparison: Comparison, path: Path) -> None:
    """One row for each model, seed, cut-off and user."""
    metrics = comparison.latest(next(iter(comparison.attempts))).results.full
    labels: ColumnTypes = {
        "user": str,
        "model": str,
        "seed": int,
        "cutoff": str,
        "length": int,
        "targets": int,
    }

    def rows(name: str, attempt: Attempt) -> Rows:
        fold, count = attempt.fold, len(attempt.fold.rows)
        return {
            "user": comparison.plan.events.users.take(fold.rows).ids,
            "model": [name] * count,
            "seed": [attempt.seed] * count,
            "cutoff": ["" if fold.cutoff is None else iso_time(fold.cutoff)] * count,
            "length": fold.lengths,
            "targets": fold.everyone.targets.lengths,
            **{f"{r}_{metric}": getattr(attempt.results, r)[metric] for r in RANKINGS for metric in metrics},
        }

    columns = {**labels, **{f"{ranking}_{metric}": float for ranking in RANKINGS for metric in metrics}}
    batches = (rows(name, each) for name, attempts in comparison.attempts.items() for each in attempts)
    write_table(path, columns, batches)
