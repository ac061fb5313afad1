"""An evaluation as text tables."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from asrep.evaluation.results import Evaluation, ModelFigures
from asrep.experiments.compare import Comparison
from asrep.experiments.figures import HEADLINE
from asrep.report.wording import metric_name, p_value, protocol_sentences, ranked, verdict

_ROOM = 200  # more than any table needs: Rich would rather cut figures short than overflow


def print_evaluation(comparison: Comparison, evaluation: Evaluation) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=_ROOM)
    models = {name: evaluation.models[name] for name in ranked(evaluation)}
    baseline = evaluation.protocol.baseline

    def show(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        table = Table(columns[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column in columns[1:]:
            table.add_column(column, justify="right")
        for row in rows:
            table.add_row(*row)
        console.print(f"\n{title}", style="bold")
        console.print(table)

    console.print("\n".join(protocol_sentences(evaluation.protocol)))
    for ranking, tested, others in ("full", HEADLINE, ["recall@10"]), ("sampled", "recall@5", ["ndcg@5"]):
        metrics = [*others, "mrr"]
        columns = ["Model", metric_name(tested), "95% interval", *map(metric_name, metrics)]
        show(
            f"{ranking.capitalize()} ranking",
            [*columns, f"Against {baseline}"] if baseline else columns,
            [[name, *_cells(figures, ranking, tested, metrics)] for name, figures in models.items()],
        )

    groups = {
        name: dict(m.by_length, **({"none": m.newcomers} if m.newcomers else {}))
        for name, m in models.items()
    }
    show(
        f"Full {metric_name(HEADLINE)} by events in the history",
        ["Events", "Users", *models],
        [
            [group, f"{figures.users:,}", *(f"{own[group].full[HEADLINE]:.4f}" for own in groups.values())]
            for group, figures in next(iter(groups.values())).items()
        ],
    )
    show(
        "What the top 10 hold",
        ["Model", "Coverage", "Mean events of an item"],
        [[name, f"{m.coverage:.1%}", f"{m.popularity:,.0f}"] for name, m in models.items()],
    )
    notes = [f"{name}: {note}" for name, figures in models.items() for note in figures.notes]
    if notes:
        console.print("\n" + "\n".join(notes))
    console.print("\n" + "\n".join(verdict(comparison, evaluation)))


def _cells(figures: ModelFigures, ranking: str, tested: str, metrics: Sequence[str]) -> list[str]:
    means, (low, high) = getattr(figures, ranking), figures.intervals[ranking][tested]
    cells = [f"{means[tested]:.4f}", f"{low:.4f}-{high:.4f}", *(f"{means[name]:.4f}" for name in metrics)]
    if figures.versus_baseline:
        test = figures.versus_baseline[ranking][tested]
        cells.append(f"{test.mean:+.4f}, {p_value(test.p_value)}")
    return cells
