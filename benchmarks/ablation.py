"""What each part of `auto` is worth, on validation.

    python benchmarks/ablation.py beauty phones movietweetings retail --checkpoints runs/auto

Each row leaves one part out and fits the blend again. The blend is fitted on one half of the validation
cases and scored on the other, in turn. By date, this is the validation period of the last cut-off.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from asrep.models.auto.blend import Blend, fitted, sample
from asrep.models.auto.member import Recipe
from asrep.models.auto.model import Auto
from asrep.models.auto.signals import LINEARS, Signals
from logs import plan_of
from recording import record

from asrep.evaluation.case_results import score_cases
from asrep.evaluation.folds import Fold
from asrep.models.choice import choose
from asrep.runtime.run import Run

SHORT = 4  # training events
RECIPES = {
    "whole": Recipe(),
    "sampled priors": Recipe(priors=False),
    "reverse pre-training and priors": Recipe(reverse_epochs=0),
    "several future targets": Recipe(horizon=1),
    "gaps": Recipe(gaps=False),
}
SIGNALS = {
    "the network": {"network"},
    "linear": set(LINEARS),
    "trend": {"trend"},
    "repurchase": {"bought", "often bought", "lately bought"},
}


def measured(signals: Signals, fold: Fold, left_out: dict[str, set[str]]) -> dict[str, dict[str, float]]:
    cases, usual, random = fold.cases, Blend.usual(signals), np.random.default_rng(0)
    lengths = cases.query.histories.lengths
    halves = np.array_split(random.permutation(len(cases)), 2)
    samples = [sample(usual, cases.take(half[:4096]), random) for half in halves]
    rows = {}
    for row, names in left_out.items():
        kept = ~np.isin(signals.names, list(names))
        if names and kept.all():
            continue
        ndcg, recall = np.empty((2, len(cases)))
        for drawn, other in zip(samples, halves[::-1], strict=True):
            drawn = replace(drawn, signals=drawn.signals * torch.from_numpy(kept))
            blend = fitted(Blend(signals, usual.weights * kept), drawn)
            outcomes = score_cases(blend, None, cases.take(other), repeats=signals.repeats)
            ndcg[other], recall[other] = outcomes.full["ndcg@10"], outcomes.sampled["recall@5"]
        short = lengths <= SHORT
        rows[row] = {
            "ndcg@10": ndcg.mean(),
            "recall@5": recall.mean(),
            "short ndcg@10": ndcg[short].mean(),
            "short recall@5": recall[short].mean(),
            "cases": len(cases),
            "short cases": int(short.sum()),
        }
        print(row, {key: round(float(value), 4) for key, value in rows[row].items()}, flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--checkpoints", type=Path, required=True)
    options = parser.parse_args()
    choice, run = choose("auto", None, {}), Run(checkpoints=options.checkpoints)
    for name in options.logs:
        plan, figures = plan_of(name), {}
        fold = plan.periods[-1].validation
        for row, recipe in RECIPES.items():
            kind = type("Ablated", (Auto,), {"recipes": {"default": (recipe,)}})
            model = kind.fit(plan.task(choice, fold, fold.cases), choice.config, run)
            print(name, *model.notes, sep="\n")
            figures |= measured(
                model.blend.signals, fold, {row: set(), **(SIGNALS if row == "whole" else {})}
            )
        record(f"ablation-{name}", figures)


if __name__ == "__main__":
    main()
