"""How much of ASReP's published gain comes from showing its generator the held-out items.

    python benchmarks/leak_audit.py beauty --out runs/beauty

Give it the folder and the epochs of `asrep reproduce`, and it reuses that pre-trained network. Every row
fine-tunes the same weights with the same settings; only the priors differ. This file is the one place
where a held-out item meets a generator, and the package cannot import it.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from recording import record

from asrep.data import named
from asrep.data.histories import Histories
from asrep.data.reading import read_events
from asrep.evaluation.outcomes import score_cases
from asrep.experiments.paper.bench import Bench, Result
from asrep.experiments.paper.published import METRICS, TABLE
from asrep.experiments.paper.studies import Schedule, Study, differences, estimates
from asrep.models.asrep import ASReP, Forward
from asrep.models.priors import generate, prior_counts
from asrep.runtime.run import Run
from asrep.scoring.query import Cases


def leaked_priors(bench: Bench, model: ASReP) -> Histories:
    """The authors' input to the generator: the training items reversed, then the two held-out items."""
    training = bench.task.histories
    context = training.reversed()
    for fold in bench.validation, bench.test:
        context = context.followed_by(fold.cases.targets)
    return generate(model.generator, context, prior_counts(training.lengths, model.config))


def published_priors(bench: Bench, model: ASReP) -> Histories:
    """The authors' own generated items, as many for each user as the preset allows."""
    users, items, places = np.loadtxt(named.fetch("beauty", "published_priors.txt"), str).T
    rows, places = bench.events.users.find(users), places.astype(np.int64)
    kept = np.flatnonzero(-places <= prior_counts(bench.task.histories.lengths, model.config)[rows])
    kept = kept[np.lexsort((places[kept], rows[kept]))]
    lengths = np.bincount(rows[kept], minlength=len(bench.task.histories))
    return Histories.of_items(bench.test.items.find(items[kept]), lengths)


def with_priors(cases: Cases, priors: Histories) -> Cases:
    return replace(cases, query=replace(cases.query, priors=priors.take(cases.query.users)))


def scored(bench: Bench, network: Forward, priors: Histories) -> Result:
    cases = with_priors(bench.test.cases, priors)
    return Result.of(score_cases(network, None, cases, repeats=False, seed=bench.run.seed), network)


def fine_tuned(bench: Bench, model: ASReP, priors: Histories) -> Result:
    histories = priors.followed_by(bench.task.histories)
    task = replace(bench.task, histories=histories, validation=with_priors(bench.validation.cases, priors))
    return scored(bench, Forward.fit(task, model.config, bench.run, model.generator.network), priors)


def share_of_gain(data_set: str, leaked: Result, clean: Result) -> dict[str, dict[str, float]]:
    """What the leak adds, over the paper's gain of ASReP on SASRec, with the interval of the former."""
    added = differences({"leak": leaked}, clean)["leak"]
    gains = np.subtract(TABLE[data_set]["asrep"], TABLE[data_set]["sasrec"])
    return {
        metric: {key: added[metric][key] / gain for key in ("mean", "low", "high")}
        for metric, gain in zip(METRICS, gains, strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", choices=list(TABLE))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=200)
    options = parser.parse_args()
    bench = Bench(read_events(options.data_set), Run(checkpoints=options.out / "checkpoints", progress=True))
    study = Study(options.data_set, bench, Schedule(options.epochs, options.epochs))
    choice = study.choice("asrep")
    model = cache(lambda: bench.fitted(choice))

    # The authors generate once a user. The first row does so without the leak, to show that this is harmless.
    rows = {
        "generated once": lambda: scored(bench, model().forward, model().priors(bench.task.histories)),
        "leaked": lambda: fine_tuned(bench, model(), leaked_priors(bench, model())),
    }
    if options.data_set == "beauty":
        rows["published priors"] = lambda: fine_tuned(bench, model(), published_priors(bench, model()))
    clean = study.tested(choice)
    results = {
        name: bench.kept(f"audit {name}", choice.config.model_dump(), row) for name, row in rows.items()
    }
    versus = differences(results, clean)
    figures = {
        "sasrec": {"measured": estimates(study.tested(study.choice("sasrec")))},
        "clean": {"measured": estimates(clean), **clean.facts},
    }
    for name, result in results.items():
        share = share_of_gain(options.data_set, result, clean)
        figures[name] = {
            "measured": estimates(result),
            "versus_clean": versus[name],
            "share_of_published_gain": share,
            **result.facts,
        }
    record(f"leak-audit-{options.data_set}", figures)


if __name__ == "__main__":
    main()
