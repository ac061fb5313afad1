"""The questions that an evaluation answers, each with its tables and its verdict."""

from dataclasses import dataclass
from math import comb

from asrep.evaluation.case_results import GROUPS
from asrep.evaluation.metrics import HEADLINE
from asrep.evaluation.replay import GAPS
from asrep.evaluation.results import Evaluation
from asrep.evaluation.statistics import SIGNIFICANCE, Difference, paired_test
from asrep.report.tables import Cell, Table
from asrep.report.wording import counted, metric_name, p_value
from asrep.studies.compare import SIMPLE_BASELINES, Comparison
from asrep.studies.figures import CUTOFF, REPLAY, Scoreboard, scoreboards

_ENOUGH_CASES = 100


@dataclass(frozen=True, eq=False)
class Question:
    """One measure of an evaluation, such as replay."""

    measure: str
    heading: str
    board: Scoreboard
    evaluation: Evaluation

    @property
    def scores(self) -> dict[str, float]:
        """Each model's headline figure, the best first."""
        means = {name: float(each.full[HEADLINE].mean()) for name, each in self.board.results.items()}
        return dict(sorted(means.items(), key=lambda each: (-each[1], each[0] != self.board.baseline)))

    def tables(self) -> list[Table]:
        cases, models = self.board.cases, self.evaluation.models
        full = self._ranking("full", "Full ranking: what users would see", HEADLINE, "recall@10")
        lengths = self._groups("lengths", "events in the history", self.board.split(cases.groups, GROUPS))
        if self.measure != CUTOFF:
            return [
                full,
                lengths,
                self._groups("gaps", "time since the last event", self.board.split(cases.gaps, list(GAPS))),
            ]
        sampled = self._ranking("sampled", "Sampled ranking: for comparing with papers", "recall@5", "ndcg@5")
        reach = [
            (name, [Cell(f"{m.coverage:.1%}"), Cell(f"{m.popularity:,.0f}")]) for name, m in models.items()
        ]
        return [
            full,
            sampled,
            lengths,
            Table("reach", "What the top 10 hold", ["Model", "Coverage", "Popularity"], reach),
        ]

    def _ranking(self, ranking: str, title: str, tested: str, other: str) -> Table:
        board, rows = self.board, []
        tests = board.tests(tested, ranking)
        for name in self.scores:
            own, *others = (board.estimate(name, metric, ranking) for metric in (tested, other, "mrr"))
            cells = [
                Cell(f"{own.mean:.4f}", f"{own.low:.4f} to {own.high:.4f}"),
                *(Cell(f"{e.mean:.4f}") for e in others),
            ]
            rows.append((name, cells + [_test_cell(tests.get(name))] * bool(tests)))
        columns = [
            "Model",
            *map(metric_name, (tested, other, "mrr")),
            *[f"Against {board.baseline}"] * bool(tests),
        ]
        return Table(ranking if self.measure == CUTOFF else self.measure, title, columns, rows)

    def _groups(self, key: str, by: str, groups: dict[str, Scoreboard]) -> Table:
        rows = [
            (
                group,
                [
                    Cell(f"{len(each.cases):,}"),
                    *(Cell(f"{each.estimate(name).mean:.4f}") for name in self.scores),
                ],
            )
            for group, each in groups.items()
        ]
        return Table(
            f"{self.measure}-{key}",
            f"{metric_name(HEADLINE)} by {by}",
            ["Group", "Cases", *self.scores],
            rows,
        )

    def verdict(self) -> list[str]:
        """Which model wins, then how sure that is."""
        scores, baseline = self.scores, self.board.baseline
        best, *others = scores
        own = scores[best]
        score = f"{metric_name(HEADLINE)} of {own:.4f}"
        if baseline is None:
            return [f"{best} reaches an {score}.", "It is the only model here, so nothing is compared."]
        if all(scores[name] == own for name in others):
            return [f"No model does better than another: each has an {score}."]

        def lead(other: str, role: str, p: float) -> str:
            theirs = scores[other]
            if theirs == own:
                return f"It ties with the {role}, {other}."
            sure = "a significant difference" if p < SIGNIFICANCE else "not a significant difference"
            return (
                f"It scores {_margin(own, theirs)} the {role}, {other} ({theirs:.4f}): {sure} ({p_value(p)})."
            )

        if test := self.board.tests().get(best):
            p = test.p_value
            standing = "does best" if p < SIGNIFICANCE else "is ahead, but not clearly"
            sentences = [f"{best} {standing}, with an {score}.", lead(baseline, "baseline", p)]
        else:
            sentences = [f"No model beats the baseline, {best}, which has an {score}."]
        if others[0] != baseline:
            # This pair was picked after seeing the results, so the correction is for every possible pair.
            p = min(self.board.difference(best, others[0]).p_value * comb(len(others) + 1, 2), 1.0)
            sentences.append(lead(others[0], "runner-up", p))
        return sentences

    def for_managers(self) -> list[str]:
        """Without jargon: how often the list held the next item, how sure the lead is, and what to do."""
        own = next((name for name in self.scores if name not in SIMPLE_BASELINES), next(iter(self.scores)))
        rules = [name for name in self.scores if name in SIMPLE_BASELINES and name != own]
        hits = {
            name: each.full["recall@10"].astype(bool).astype("f8")
            for name, each in self.board.results.items()
        }
        occasions = "visits" if self.measure == REPLAY else "returning customers"
        opening = (
            f"Out of 100 {occasions}, the ten items shown held what was chosen next "
            f"{100 * hits[own].mean():.1f} times with {own}"
        )
        if not rules:
            return [
                f"{opening}.",
                "No simple rule was tested beside it, so this does not show whether it is needed.",
            ]
        rule = max(rules, key=lambda name: hits[name].mean())
        gain = paired_test(hits[own], hits[rule], self.board.cases.users)
        if gain.p_value >= SIGNIFICANCE:
            sure, advice = (
                "so it may be chance",
                f"the simple rule will do for now. Test again with a longer log, or try {own} on a "
                "share of your visitors.",
            )
        elif gain.mean > 0:
            sure, advice = (
                "so the lead is very unlikely to be chance",
                f"use {own}. Past logs cannot show extra sales, so confirm those on a share of your "
                "visitors.",
            )
        else:
            sure, advice = "so the rule's lead is very unlikely to be chance", f"use the simple rule, {rule}."
        return [
            f"{opening}, and {100 * hits[rule].mean():.1f} times with the best simple rule, {rule}.",
            f"How sure: on {counted(len(self.board.cases), 'test case')}, the true difference is probably "
            f"between {100 * gain.low:+.1f} and {100 * gain.high:+.1f} in 100, {sure}.",
            f"What to do: {advice}",
        ]


def _margin(own: float, theirs: float) -> str:
    if not theirs:
        return "above"
    return f"{own / theirs:.1f} times as high as" if own >= 2 * theirs else f"{own / theirs - 1:.1%} above"


def _test_cell(test: Difference | None) -> Cell:
    if test is None:
        return Cell("the baseline", tone="muted")
    tone = "" if test.p_value >= SIGNIFICANCE else "good" if test.mean > 0 else "bad"
    return Cell(f"{test.mean:+.4f}", p_value(test.p_value), tone)


def questions_of(comparison: Comparison, evaluation: Evaluation) -> list[Question]:
    """Those that have cases. Replay leads where the cut-off has too few."""
    protocol, boards = evaluation.protocol, scoreboards(comparison)
    headings = {
        CUTOFF: "What will this user choose last?"
        if protocol.split == "last"
        else "In an email: what will this customer want, some time after the cut-off?",
        REPLAY: "On the site (replay): what does this visitor want next?",
    }
    questions = [
        Question(each, headings[each], boards[each], evaluation) for each in headings if each in boards
    ]
    return questions[::-1] if protocol.cases < min(_ENOUGH_CASES, protocol.replay_cases) else questions
