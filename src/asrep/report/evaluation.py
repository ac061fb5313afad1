"""The page of `evaluate --report`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from markupsafe import Markup

from asrep.data.histories import Ints
from asrep.evaluation.results import Evaluation
from asrep.evaluation.statistics import SIGNIFICANCE, Estimate
from asrep.experiments.compare import Comparison, example_cases
from asrep.experiments.figures import HEADLINE
from asrep.report import wording
from asrep.report.charts import Curve, interval_bars, line_panels, lines_over_histogram
from asrep.report.page import write_page
from asrep.runtime.run import Epoch


@dataclass(frozen=True)
class _Item:
    id: str
    title: str
    hit: bool


@dataclass(frozen=True)
class _Example:
    user: str
    priors: list[_Item]
    history: list[_Item]
    recommended: list[_Item]
    targets: list[_Item]


def write_report(comparison: Comparison, evaluation: Evaluation, path: Path) -> None:
    models = {name: evaluation.models[name] for name in wording.ranked(evaluation)}
    best = next(iter(models))
    generator = next((name for name in models if _has_priors(comparison, name)), None)
    label = f"{wording.metric_name(HEADLINE)}, full ranking"
    groups = models[best].by_length
    write_page(
        path,
        "evaluation.html",
        protocol=evaluation.protocol,
        log=PurePath(evaluation.protocol.log).name,  # the page is for sending on, and the folder is private
        models=models,
        best=best,
        headline=HEADLINE,
        significance=SIGNIFICANCE,
        wording=wording,
        verdict=wording.verdict(comparison, evaluation),
        ranking_chart=interval_bars(
            {name: Estimate(m.full[HEADLINE], *m.intervals["full"][HEADLINE]) for name, m in models.items()},
            label,
        ),
        length_chart=lines_over_histogram(
            {group: figures.users for group, figures in groups.items()},
            {name: [m.by_length[group].full[HEADLINE] for group in groups] for name, m in models.items()},
            label,
        ),
        curves={name: _curves(record) for name in models if (record := comparison.latest(name).record)},
        generator=generator,
        examples=_examples(comparison, best, generator),
    )


def _has_priors(comparison: Comparison, name: str) -> bool:
    priors = comparison.latest(name).priors
    return priors is not None and bool(len(priors.items))


def _stages(record: Sequence[Epoch]) -> dict[str, list[Epoch]]:
    """A stage that is run again, as for each network of an ensemble, gets a curve of its own."""
    runs: Counter[str] = Counter()
    stages: dict[str, list[Epoch]] = {}
    for epoch in record:
        runs[epoch.stage] += epoch.epoch == 1
        again = f" ({runs[epoch.stage]})" if runs[epoch.stage] > 1 else ""
        stages.setdefault(epoch.stage + again, []).append(epoch)
    return stages


def _curves(record: Sequence[Epoch]) -> Markup:
    panels: dict[str, dict[str, Curve]] = {}
    for label, field in ("Training loss", "loss"), ("Validation NDCG", "validation"):
        for stage, epochs in _stages(record).items():
            if measured := [each for each in epochs if getattr(each, field) is not None]:
                curve = [each.epoch for each in measured], [getattr(each, field) for each in measured]
                panels.setdefault(label, {})[stage] = curve
    return line_panels(panels, "Epoch")


def _examples(comparison: Comparison, best: str, generator: str | None) -> list[_Example]:
    plan, attempt = comparison.plan, comparison.latest(best)
    fold = attempt.fold
    ids = fold.items.ids + fold.outside.ids
    titles = (
        dict(zip(plan.procedure.catalog.items.ids, plan.procedure.catalog.titles, strict=True))
        if plan.procedure.catalog
        else {}
    )

    def named(items: Ints | list[int], hits: Sequence[int] = ()) -> list[_Item]:
        return [_Item(ids[item], titles.get(ids[item], ""), item in hits) for item in items if item >= 0]

    places = example_cases(fold)
    cases, lists = fold.everyone.take(places), attempt.outcomes.lists[places].tolist()
    priors = comparison.latest(generator).priors if generator else None
    return [
        _Example(user, named(prior), named(history), named(listed, targets), named(targets, listed))
        for user, prior, history, listed, targets in zip(
            plan.events.users.take(fold.rows[places]).ids,
            priors.to_lists() if priors else [[]] * len(places),
            cases.query.histories.to_lists(),
            lists,
            cases.targets.to_lists(),
            strict=True,
        )
    ]
