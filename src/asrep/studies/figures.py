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
Tests = dict[str, dict[str, Difference]]


@dataclass(frozen=True, eq=False)
class Pool:
    """One model's cases at every cut-off, each averaged over the seeds."""

    metrics: Mapping[str, Mapping[str, PerRequest]]  # by ranking, then by metric
    hits: PerRequest  # whether the top 10 held any target
    users: Ints
    groups: Ints  # indices into GROUPS
    gaps: Ints  # under replay, indices into GAPS

    @classmethod
    def of(cls, attempts: Sequence[Attempt], *, replayed: bool = False) -> Self:
        """At the cut-offs, or under replay."""
        seeds = len({attempt.seed for attempt in attempts})
        results = [
            each for attempt in attempts if (each := attempt.replayed if replayed else attempt.results)
        ]
        folds = [attempt.fold for attempt in attempts[: len(attempts) // seeds]]
        replays = [fold.replay for fold in folds if fold.replay]

        def pooled(values: Iterable[PerRequest | Bools]) -> PerRequest:
            means: PerRequest = np.concatenate(list(values)).reshape(seeds, -1).mean(0)
            return means

        metrics = {
            ranking: {
                name: pooled(getattr(each, ranking)[name] for each in results)
                for name in getattr(results[0], ranking)
            }
            for ranking in RANKINGS
        }
        groups = np.concatenate([each.groups for each in results[: len(results) // seeds]])
        hits = pooled(each.full["recall@10"] > 0 for each in results)
        if not replayed:
            return cls(metrics, hits, np.concatenate([fold.rows for fold in folds]), groups, groups[:0])
        users, gaps = (
            np.concatenate([getattr(each, name) for each in replays]) for name in ("users", "gap_groups")
        )
        return cls(metrics, hits, users, groups, gaps)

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


def pools_of(comparison: Comparison, *, replayed: bool) -> dict[str, Pool]:
    """By model. Empty where the protocol has no replay."""
    if replayed and not any(folds.test.replay for folds in comparison.plan.periods):
        return {}
    return {name: Pool.of(attempts, replayed=replayed) for name, attempts in comparison.attempts.items()}


def summarise(comparison: Comparison) -> Evaluation:
    """The figures of every model, and the protocol."""
    pools, replays = pools_of(comparison, replayed=False), pools_of(comparison, replayed=True)
    baseline, replay_baseline = (_baseline(comparison, each) for each in (pools, replays))
    tests, replay_tests = (
        _tests(pools, baseline) if baseline else {},
        _tests(replays, replay_baseline) if replay_baseline else {},
    )
    models = {name: _model_figures(comparison, name, pool, tests.get(name)) for name, pool in pools.items()}
    for name, pool in replays.items():
        rival = replays[replay_baseline] if replay_baseline and name != replay_baseline else None
        models[name] = replace(models[name], replay=_replay_figures(pool, rival, replay_tests.get(name)))
    protocol = _protocol(comparison, next(iter(models.values())), baseline)
    return Evaluation(replace(protocol, replay_baseline=replay_baseline), models)


def _baseline(comparison: Comparison, pools: Mapping[str, Pool]) -> str | None:
    """By default the strongest simple one, so no gain is claimed over a weak one; else the last model."""
    if len(pools) < 2 or not next(iter(pools.values())).returning.any():
        return None
    simple = [name for name in pools if name in SIMPLE_BASELINES] or list(pools)[-1:]
    return comparison.baseline or max(simple, key=lambda name: pools[name].mean())


def _replay_figures(pool: Pool, baseline: Pool | None, tests: Tests | None) -> dict[str, Any]:
    def flat(among: Bools) -> dict[str, Any]:
        figures = pool.figures(among)
        versus = baseline and {HEADLINE: asdict(pool.versus(baseline, among=among))}
        sizes = {"users": figures.users, "cases": figures.cases}
        return {**figures.full, **sizes, "intervals": figures.intervals["full"], "versus_baseline": versus}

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
        by_seed={str(seed): each.figures(each.returning) for seed, each in by_seed.items()},
        newcomers=newcomers,
        versus_baseline=tests,
        coverage=coverage,
        popularity=popularity,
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
