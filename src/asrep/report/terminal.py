"""An evaluation as text tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from asrep.evaluation.results import Evaluation
from asrep.report.questions import Question, flat, questions_of
from asrep.report.wording import metric_name, p_value, protocol_sentences, task_sentences
from asrep.runtime.progress import printable
from asrep.studies.compare import Comparison
from asrep.studies.figures import HEADLINE

_ROOM = 200  # more than any table needs: Rich would rather cut figures short than overflow

_Table = tuple[str, Sequence[str], Sequence[Sequence[str]]]  # a title, columns and rows


def print_evaluation(comparison: Comparison, evaluation: Evaluation) -> None:
    """The protocol, each question's tables, the models' notes, and last the verdicts."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=_ROOM)
    questions, models = questions_of(comparison, evaluation), evaluation.models
    console.print("\n".join(map(printable, protocol_sentences(evaluation.protocol))))
    for question in questions:
        console.print(f"\n{question.heading}", style="bold underline")
        for title, columns, rows in _tables(question, evaluation):
            table = Table(
                columns[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
            )
            for column in columns[1:]:
                table.add_column(column, justify="right")
            for row in rows:
                table.add_row(*row)
            console.print(f"\n{title}", style="bold")
            console.print(table)
    paragraphs = [
        [f"{name}: {note}" for name, figures in models.items() for note in figures.notes],
        [sentence for name, figures in models.items() for sentence in task_sentences(name, figures)],
        *([*[each.heading] * (len(questions) > 1), *each.verdict()] for each in questions),
    ]
    for lines in filter(None, paragraphs):
        console.print("\n" + "\n".join(map(printable, lines)))


def _tables(question: Question, evaluation: Evaluation) -> list[_Table]:
    full = _ranking("Full ranking", question.models, question.baseline, HEADLINE, "recall@10")
    lengths = {name: figures["by_length"] for name, figures in question.models.items()}
    if question.replayed:
        gaps = {name: figures["by_gap"] for name, figures in question.models.items()}
        return [
            full,
            _groups("events in the history", "Events", lengths),
            _groups("time since the last event", "Gap", gaps),
        ]
    models = {name: evaluation.models[name] for name in question.models}
    sampled = {name: flat(m, m.versus_baseline, "sampled") for name, m in models.items()}
    lengths = {
        name: lengths[name] | ({"none": flat(m.newcomers)} if m.newcomers else {})
        for name, m in models.items()
    }
    reach = [[name, f"{m.coverage:.1%}", f"{m.popularity:,.0f}"] for name, m in models.items()]
    return [
        full,
        _ranking("Sampled ranking", sampled, question.baseline, "recall@5", "ndcg@5"),
        _groups("events in the history", "Events", lengths),
        ("What the top 10 hold", ["Model", "Coverage", "Mean events of an item"], reach),
    ]


def _ranking(
    title: str, models: Mapping[str, Mapping[str, Any]], baseline: str | None, tested: str, other: str
) -> _Table:
    rows = []
    for name, figures in models.items():
        low, high = figures["intervals"][tested]
        rows.append(
            [
                name,
                f"{figures[tested]:.4f}",
                f"{low:.4f}-{high:.4f}",
                f"{figures[other]:.4f}",
                f"{figures['mrr']:.4f}",
            ]
        )
        if tests := figures["versus_baseline"]:
            rows[-1].append(f"{tests[tested]['mean']:+.4f}, {p_value(tests[tested]['p_value'])}")
    columns = ["Model", metric_name(tested), "95% interval", metric_name(other), "MRR"]
    return title, [*columns, f"Against {baseline}"] if baseline else columns, rows


def _groups(by: str, column: str, models: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> _Table:
    rows = [
        [group, f"{figures['cases']:,}", *(f"{own[group][HEADLINE]:.4f}" for own in models.values())]
        for group, figures in next(iter(models.values())).items()
    ]
    return f"Full {metric_name(HEADLINE)} by {by}", [column, "Cases", *models], rows
