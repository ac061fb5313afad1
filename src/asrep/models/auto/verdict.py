"""Fits the blend on held-out cases, and tells what it gained over the best simple baseline."""

import numpy as np

from asrep.data.histories import Ints
from asrep.evaluation.metrics import PerRequest
from asrep.evaluation.statistics import SIGNIFICANCE, paired_test
from asrep.models.auto.blend import Blend, fitted, sample
from asrep.models.auto.signals import Signals
from asrep.models.buy_again import BuyAgain
from asrep.models.popular import Popular
from asrep.models.trending import Trending
from asrep.runtime import workers
from asrep.runtime.run import Run
from asrep.scoring.query import Cases, Scorer
from asrep.training.loop import Validation
from asrep.training.settings import Config
from asrep.training.task import Task


def _ndcg(scorer: Scorer, cases: Cases, task: Task) -> PerRequest:
    return Validation(cases, task.repeats, lambda: scorer).by_case(10)


def _baselines(task: Task, trending: Trending, run: Run) -> dict[str, Scorer]:
    baselines: dict[str, Scorer] = {"popular": Popular.fit(task, Config(), run)}
    if trending.trend.span_days:
        baselines["trending"] = trending
    if task.repeats:
        baselines["buy-again"] = BuyAgain(trending.config, trending.trend, trending.half_life, run.device)
    return baselines


def _imitation(signals: Signals, baseline: str, half_life: float) -> Blend:
    """The weights that rank as a baseline does, up to its ties."""
    names, lives = signals.names, signals.trend.half_lives
    weights = np.zeros(len(names), np.float32)
    counted = lives.index(half_life) if baseline != "popular" and half_life in lives else len(lives) - 1
    weights[names.index("popularity") - len(lives) + 1 + counted] = 1
    weights[names.index("popularity")] += 1e-5  # orders the items whose events have all faded
    if baseline == "buy-again":
        weights[[names.index("bought"), names.index("often bought")]] = 100, 1000
    return Blend(signals, np.stack([weights, weights]))


def _near_trending(usual: Blend, half_life: float) -> Blend:
    """Weights in which `trending` leads, and the other signals have half their usual say."""
    weights, lives = usual.weights * np.float32(0.5), np.array(usual.signals.trend.half_lives)
    counted = np.isin(usual.signals.names, ["trend", "popularity"])
    weights[:, counted] = np.select([lives == half_life, lives <= 4 * half_life], [5, 1])
    return Blend(usual.signals, weights)


def _described(blend: Blend, length: int) -> str:
    names, weights = np.array(blend.signals.names), blend.weights_for(np.array([length]))[0]
    parts = ", ".join(f"{name} {weights[names == name].sum():.1f}" for name in dict.fromkeys(names))
    return f"Blend for a typical history ({length} event{'s' * (length > 1)}): {parts}."


def chosen_blend(
    signals: Signals, cases: Cases, task: Task, trending: Trending, run: Run
) -> tuple[Blend, tuple[str, ...]]:
    """The gain is measured on each half of the cases with weights fitted on the other half."""
    usual, random = Blend.usual(signals), run.random("blend")
    results = {name: _ndcg(model, cases, task) for name, model in _baselines(task, trending, run).items()}
    name = max(results, key=lambda name: results[name].mean())
    drawn, start = sample(usual, cases, random), usual
    if name == "trending" and results[name].mean() > _ndcg(usual, cases, task).mean():
        start = _near_trending(usual, trending.half_life)

    def fit(rows: Ints) -> Blend:
        return Blend(signals, workers.of_leader(lambda: fitted(start, drawn.take(rows)).weights))

    order, own = random.permutation(len(cases)), np.empty(len(cases))
    for half, other in (order[::2], order[1::2]), (order[1::2], order[::2]):
        if len(half):
            own[half] = _ndcg(fit(other), cases.take(half), task)
    gain = paired_test(own, results[name])
    figures = (
        f"NDCG@10 {own.mean():.4f} against {results[name].mean():.4f}, on {len(cases):,} held-out baskets; "
        f"95% interval of the difference {gain.low:+.4f} to {gain.high:+.4f}"
    )
    rival, sure = f"{name}, the best simple baseline", gain.p_value < SIGNIFICANCE
    if sure and gain.mean < 0:
        verdict = f"auto gained nothing: its blend lost to {rival} ({figures}). So it ranks as {name} does."
        return _imitation(signals, name, trending.half_life), (verdict,)
    if sure:
        verdict = f"auto beats {rival} ({figures})."
    else:
        verdict = f"auto gained nothing {'measurable ' * (gain.mean > 0)}over {rival} ({figures})."
    blend = fit(order)
    return blend, (_described(blend, int(np.median(cases.query.histories.lengths))), verdict)
