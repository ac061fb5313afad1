"""The two questions of an evaluation, at the cut-off and under replay, with their verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import comb
from typing import Any

from asrep.evaluation.results import Evaluation, Figures
from asrep.evaluation.statistics import SIGNIFICANCE, paired_test
from asrep.report.wording import counted, metric_name, p_value
from asrep.studies.compare import SIMPLE_BASELINES, Comparison
from asrep.studies.figures import CUTOFF, HEADLINE, REPLAY, Pool, pools_of

_ENOUGH_CASES = 100


@dataclass(frozen=True, eq=False)
class Question:
    """Each model's figures have the layout of `ModelFigures.replay`. The best model comes first."""

    replayed: bool
    heading: str
    models: Mapping[str, Mapping[str, Any]]
    pools: Mapping[str, Pool]
    baseline: str | None

    @property
    def best(self) -> str:
        return next(iter(self.models))

    @property
    def cases(self) -> int:
        return int(self.models[self.best]["cases"])

    def verdict(self) -> list[str]:
        """Which model wins, then how sure that is."""
        (best, *others), baseline = self.models, self.baseline
        own = self.models[best][HEADLINE]
        score = f"{metric_name(HEADLINE)} of {own:.4f}"
        if baseline is None:
            return [f"{best} reaches an {score}.", "It is the only model here, so nothing is compared."]
        if all(self.models[name][HEADLINE] == own for name in others):
            return [f"No model does better than another: each has an {score}."]

        def lead(rival: str, role: str, p: float) -> str:
            theirs = self.models[rival][HEADLINE]
            if theirs == own:
                return f"It ties with the {role}, {rival}."
            sure = "a significant difference" if p < SIGNIFICANCE else "not a significant difference"
            return (
                f"It scores {_margin(own, theirs)} the {role}, {rival} ({theirs:.4f}): {sure} ({p_value(p)})."
            )

        if tests := self.models[best]["versus_baseline"]:
            p = tests[HEADLINE]["p_value"]
            standing = "does best" if p < SIGNIFICANCE else "is ahead, but not clearly"
            sentences = [f"{best} {standing}, with an {score}.", lead(baseline, "baseline", p)]
        else:
            sentences = [f"No model beats the baseline, {best}, which has an {score}."]
        if others[0] != baseline:
            # This pair was picked after seeing the results, so the correction is for every possible pair.
            p = min(self.pools[best].versus(self.pools[others[0]]).p_value * comb(len(others) + 1, 2), 1.0)
            sentences.append(lead(others[0], "runner-up", p))
        return sentences

    def for_managers(self) -> list[str]:
        """Without jargon: how often the list held the next item, how sure the lead is, and what to do."""
        own = next((name for name in self.models if name not in SIMPLE_BASELINES), self.best)
        rules = [name for name in self.models if name in SIMPLE_BASELINES and name != own]
        hits = {name: pool.hits[pool.returning] for name, pool in self.pools.items()}
        occasions = "visits" if self.replayed else "returning customers"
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
        gain = paired_test(hits[own], hits[rule], self.pools[own].users[self.pools[own].returning])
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
            f"How sure: on {counted(self.cases, 'test case')}, the true difference is probably "
            f"between {100 * gain.low:+.1f} and {100 * gain.high:+.1f} in 100, {sure}.",
            f"What to do: {advice}",
        ]


def _margin(own: float, theirs: float) -> str:
    if not theirs:
        return "above"
    return f"{own / theirs:.1f} times as high as" if own >= 2 * theirs else f"{own / theirs - 1:.1%} above"


def flat(figures: Figures, tests: Mapping[str, Any] | None = None, ranking: str = "full") -> dict[str, Any]:
    """One ranking of `figures`, in the layout of `ModelFigures.replay`."""
    versus = tests and {metric: vars(test) for metric, test in tests[ranking].items()}
    sizes = {"users": figures.users, "cases": figures.cases}
    return {
        **getattr(figures, ranking),
        **sizes,
        "intervals": figures.intervals[ranking],
        "versus_baseline": versus,
    }


def questions_of(comparison: Comparison, evaluation: Evaluation) -> list[Question]:
    """Those that have cases. Replay leads where the cut-off has too few."""
    protocol, questions = evaluation.protocol, []

    def add(
        heading: str, models: Mapping[str, Mapping[str, Any]], baseline: str | None, *, replayed: bool
    ) -> None:
        order = sorted(models, key=lambda name: (-models[name][HEADLINE], name != baseline))
        questions.append(
            Question(
                replayed,
                heading,
                {name: models[name] for name in order},
                pools_of(comparison, REPLAY if replayed else CUTOFF),
                baseline,
            )
        )

    if protocol.cases:
        heading = (
            "What will this user choose last?"
            if protocol.split == "last"
            else "In an email: what will this customer want, some time after the cut-off?"
        )
        models = {
            name: {
                **flat(m, m.versus_baseline),
                "by_length": {group: flat(each) for group, each in m.by_length.items()},
            }
            for name, m in evaluation.models.items()
        }
        add(heading, models, protocol.baseline, replayed=False)
    if replays := {name: m.replay for name, m in evaluation.models.items() if m.replay}:
        add(
            "On the site (replay): what does this visitor want next?",
            replays,
            protocol.replay_baseline,
            replayed=True,
        )
    return questions[::-1] if protocol.cases < min(_ENOUGH_CASES, protocol.replay_cases) else questions
