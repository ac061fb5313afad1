"""An evaluation as text for the terminal."""

from asrep.evaluation.results import Evaluation
from asrep.report.questions import overview, questions_of
from asrep.report.tables import print_table, terminal
from asrep.report.wording import NOTES, protocol_sentences, task_sentences
from asrep.runtime.progress import printable
from asrep.studies.compare import Comparison


def print_evaluation(comparison: Comparison, evaluation: Evaluation) -> None:
    """The protocol, each question's tables, the models' notes, and last the overview and the verdict."""
    console, questions, models = terminal(), questions_of(comparison, evaluation), evaluation.models

    def paragraph(lines: list[str]) -> None:
        if lines:
            console.print("\n" + "\n".join(map(printable, lines)))

    console.print("\n".join(map(printable, protocol_sentences(evaluation.protocol))))
    for question in questions:
        console.print(f"\n{question.heading}", style="bold underline")
        for table in *question.ranking_tables(), *question.group_tables():
            print_table(table)
    notes = [f"{name}: {note}" for name, figures in models.items() for note in figures.notes]
    paragraph(notes and [NOTES, *notes])
    paragraph([sentence for name, figures in models.items() for sentence in task_sentences(name, figures)])
    print_table(overview(questions))
    paragraph([questions[0].what_is_counted()])
    paragraph(questions[0].verdict())
