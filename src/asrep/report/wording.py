"""An evaluation in plain words, the same in the terminal and on the page."""

from collections.abc import Mapping
from math import comb

from asrep.evaluation.results import Evaluation, Protocol
from asrep.evaluation.statistics import SIGNIFICANCE
from asrep.experiments.compare import SAVED, Comparison
from asrep.experiments.figures import HEADLINE, Pool

_FEW_USERS = 100

# For a reader who has not met them.
ABOUT = {
    SAVED: "The model as it was shipped.",
    "auto": "A blend of a neural network with simpler signals, weighted on validation.",
    "asrep": "A transformer that lengthens short histories with items that it imagines came before.",
    "retrain": "As asrep, but the network that recommends starts afresh.",
    "itemcor": "A transformer whose short histories are lengthened with similar items.",
    "sasrec": "A transformer that reads a history in order and predicts the next item.",
    "bert4rec": "A transformer that learns by filling gaps in histories.",
    "bpr": "Matches users' tastes to items, ignoring order.",
    "lightgcn": "Follows the links between users and their items, ignoring order.",
    "linear": "Learned weights from each item to the items that follow it.",
    "popular": "The all-time best-sellers, for everyone.",
    "trending": "The recent best-sellers, for everyone.",
    "buy-again": "What the user has had most often, then what is trending.",
}


def metric_name(metric: str) -> str:
    return metric.upper().replace("RECALL", "Recall")


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else "p > 0.999" if p > 0.999 else f"p = {p:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _reasons(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} ({reason})" for reason, count in counts.items())


def _dates(times: tuple[str | None, ...]) -> str:
    *earlier, last = (time[:16].replace("T", " ").removesuffix(" 00:00") for time in times if time)
    return f"{', '.join(earlier)} and {last} UTC" if earlier else f"{last} UTC"


def _split(protocol: Protocol) -> str:
    if protocol.split == "last":
        return (
            "Leave-one-out (split last): each user's last basket, or last event, is hidden and predicted "
            "from the ones before. Models learn without it, and without the one before it, on which they are "
            "validated."
        )
    cutoffs = _dates(protocol.test_cutoffs)
    if protocol.split == SAVED:
        return (
            f"A saved model on later events: it learned from events up to {cutoffs}, and predicts each "
            "user's first basket after that. Any other model learns from the same events."
        )
    text = (
        "By date (split time): models learn from all events before a cut-off, and predict each user's first "
    )
    if len(protocol.test_cutoffs) > 1:
        return (
            f"{text}basket after it. The cut-offs {cutoffs} are pooled, each validated on the period before."
        )
    validated = (
        f", with validation from {_dates(protocol.validation_cutoffs)}"
        if any(protocol.validation_cutoffs)
        else ""
    )
    return f"{text}basket after it. The cut-off is {cutoffs}{validated}."


def protocol_sentences(protocol: Protocol) -> list[str]:
    scored = f"Scored: {counted(protocol.users, 'user')} with a history"
    skipped = "Skipped"
    if len(protocol.test_cutoffs) > 1:
        scored += f" ({protocol.cases:,} times in all)"
        skipped += ", summed over the cut-offs"
    if protocol.newcomers:
        scored += f", and separately {counted(protocol.newcomers, 'newcomer')} with none"
    sentences = [
        _split(protocol),
        f"{scored}. {skipped}: {_reasons(protocol.skipped) or 'none'}.",
        f"Full ranking orders all {protocol.candidates:,} candidate items. Sampled ranking sets what is "
        f"hidden against {protocol.negatives} random items, which is easier.",
        f"Items that a user already has {'may be' if protocol.repeats else 'are never'} recommended again.",
    ]
    if protocol.unreachable:
        sentences.append(
            f"Of {counted(protocol.targets, 'hidden item')}, these count as misses for every model: "
            f"{_reasons(protocol.unreachable)}."
        )
    if protocol.dropped:
        sentences.append(f"Rows dropped in reading the log: {_reasons(protocol.dropped)}.")
    if len(protocol.seeds) > 1:
        sentences.append(f"Figures are means over {len(protocol.seeds)} seeds.")
    if protocol.users < _FEW_USERS:
        remedy = " --rolling or --split last would score more." if protocol.split == "time" else ""
        sentences.append(f"So few users were scored that every figure is rough.{remedy}")
    return [*sentences, *protocol.notes]


def ranked(evaluation: Evaluation) -> list[str]:
    """The models, best first. The baseline wins a tie."""
    models, baseline = evaluation.models, evaluation.protocol.baseline
    return sorted(models, key=lambda name: (-models[name].full[HEADLINE], name != baseline))


def verdict(comparison: Comparison, evaluation: Evaluation) -> list[str]:
    """Which model wins, then how sure that is."""
    best, *others = ranked(evaluation)
    figures, baseline = evaluation.models[best], evaluation.protocol.baseline
    score = f"{metric_name(HEADLINE)} of {figures.full[HEADLINE]:.4f}"
    if baseline is None:
        return [f"{best} reaches an {score}.", "It is the only model here, so nothing is compared."]
    if all(evaluation.models[name].full[HEADLINE] == figures.full[HEADLINE] for name in others):
        return [f"No model does better than another: each has an {score}."]

    def lead(rival: str, role: str, p: float) -> str:
        theirs = evaluation.models[rival].full[HEADLINE]
        if theirs == figures.full[HEADLINE]:
            return f"It ties with the {role}, {rival}."
        sure = "a significant difference" if p < SIGNIFICANCE else "not a significant difference"
        margin = _margin(figures.full[HEADLINE], theirs)
        return f"It scores {margin} the {role}, {rival} ({theirs:.4f}): {sure} ({p_value(p)})."

    if figures.versus_baseline:
        p = figures.versus_baseline["full"][HEADLINE].p_value
        standing = "does best" if p < SIGNIFICANCE else "is ahead, but not clearly"
        sentences = [f"{best} {standing}, with an {score}.", lead(baseline, "baseline", p)]
    else:
        sentences = [f"No model beats the baseline, {best}, which has an {score}."]
    if others[0] != baseline:
        first, second = (Pool.of(comparison.attempts[name]) for name in (best, others[0]))
        # This pair was picked after seeing the results, so the correction is for every possible pair.
        p = min(first.versus(second).p_value * comb(len(others) + 1, 2), 1.0)
        sentences.append(lead(others[0], "runner-up", p))
    return sentences


def _margin(own: float, theirs: float) -> str:
    if not theirs:
        return "above"
    return f"{own / theirs:.1f} times as high as" if own >= 2 * theirs else f"{own / theirs - 1:.1%} above"
