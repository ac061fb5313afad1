"""The page of `evaluate --report`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from markupsafe import Markup

from asrep.data.histories import Ints
from asrep.evaluation.case_results import GROUPS
from asrep.evaluation.metrics import HEADLINE
from asrep.evaluation.results import Evaluation
from asrep.evaluation.statistics import SIGNIFICANCE
from asrep.report import wording
from asrep.report.charts import Curve, interval_bars, line_panels, lines_over_histogram
from asrep.report.page import write_page
from asrep.report.questions import Question, questions_of
from asrep.runtime.run import Epoch
from asrep.studies.compare import Comparison, example_cases
from asrep.studies.figures import CUTOFF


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
    """One self-contained page."""
    questions = questions_of(comparison, evaluation)
    at_cutoff = next((each for each in questions if each.measure == CUTOFF), None)
    models = {name: evaluation.models[name] for name in (at_cutoff or questions[0]).scores}
    generator = next((name for name in models if _has_priors(comparison, name)), None)
    write_page(
        path,
        "evaluation.html",
        protocol=evaluation.protocol,
        log=PurePath(evaluation.protocol.log).name,  # the page is for sending on, and the folder is private
        models=models,
        # A manager asks about visits, unless too few could be replayed.
        summary=max(questions, key=lambda each: len(each.board.cases)).for_managers(),
        questions=[(each, *_charts(each)) for each in questions],
        tasks=[sentence for name, m in models.items() for sentence in wording.task_sentences(name, m)],
        headline=HEADLINE,
        significance=SIGNIFICANCE,
        wording=wording,
        curves={
            name: _curves(record) for name in models if (record := comparison.latest(name).training.epochs)
        },
        generator=generator,
        examples=_examples(comparison, next(iter(models)), generator) if at_cutoff else [],
    )


def _charts(question: Question) -> tuple[Markup, Markup]:
    label, board = f"{wording.metric_name(HEADLINE)}, full ranking", question.board
    groups = board.split(board.cases.groups, GROUPS)
    counts = {group: len(each.cases) for group, each in groups.items()}
    lines = {name: [each.estimate(name).mean for each in groups.values()] for name in question.scores}
    bars = interval_bars({name: board.estimate(name) for name in question.scores}, label)
    return bars, lines_over_histogram(counts, lines, label, counted="Cases")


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
    known, catalog = plan.procedure.items, plan.procedure.catalog
    titles = dict(zip(known.ids.ids, known.titles, strict=True))
    titles |= (
        {item: title for item, title in zip(catalog.items.ids, catalog.titles, strict=True) if title}
        if catalog
        else {}
    )

    def named(items: Ints | list[int], hits: Sequence[int] = ()) -> list[_Item]:
        return [_Item(ids[item], titles.get(ids[item], ""), item in hits) for item in items if item >= 0]

    places = example_cases(fold)
    cases, lists = fold.everyone.take(places), attempt.results.lists[places].tolist()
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
