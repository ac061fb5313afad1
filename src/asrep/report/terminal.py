"""An evaluation as text for the terminal."""

from asrep.evaluation.results import Evaluation
from asrep.report.questions import questions_of
from asrep.report.tables import print_table, terminal
from asrep.report.wording import protocol_sentences, task_sentences
from asrep.runtime.progress import printable
from asrep.studies.compare import Comparison


def print_evaluation(comparison: Comparison, evaluation: Evaluation) -> None:
    """The protocol, each question's tables, the models' notes, and last the verdicts."""
    console, questions, models = terminal(), questions_of(comparison, evaluation), evaluation.models
    console.print("\n".join(map(printable, protocol_sentences(evaluation.protocol))))
    for question in questions:
        console.print(f"\n{question.heading}", style="bold underline")
        for table in question.tables():
            print_table(table)
    paragraphs = [
        [f"{name}: {note}" for name, figures in models.items() for note in figures.notes],
        [sentence for name, figures in models.items() for sentence in task_sentences(name, figures)],
        *([*[each.heading] * (len(questions) > 1), *each.verdict()] for each in questions),
    ]
    for lines in filter(None, paragraphs):
        console.print("\n" + "\n".join(map(printable, lines)))
