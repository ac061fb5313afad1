"""How much of ASReP's published gain comes from showing its generator the held-out items.

    python benchmarks/leak_audit.py beauty --out runs/beauty

Give it the folder of `asrep reproduce`, and it reuses that pre-trained network. Every row fine-tunes the
same weights for the same epochs, on priors generated once a user as in the authors' code. Only the priors
differ. This is the one place where a held-out item meets a generator, and the package cannot import it.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from recording import record

from asrep.data import named
from asrep.data.histories import Histories
from asrep.data.reading import read_events
from asrep.evaluation.case_results import score_cases
from asrep.experiments.paper.bench import Bench, Result
from asrep.experiments.paper.published import METRICS, TABLE
from asrep.experiments.paper.studies import Schedule, Study, differences, estimates
from asrep.models.asrep import ASReP, Forward
from asrep.models.priors import generate, prior_counts
from asrep.runtime.run import Run


def leaked_priors(bench: Bench, model: ASReP) -> Histories:
    """The authors' input to the generator: the training items reversed, then the two held-out items."""
    training = bench.task.histories
    context = training.reversed()
    for fold in bench.validation, bench.test:
        context = context.followed_by(fold.cases.targets)
    return generate(model.generator.shortlist, context, prior_counts(training.lengths, model.config))


def published_priors(bench: Bench, model: ASReP) -> Histories:
    """The authors' own generated items, as many for each user as the preset allows."""
    users, items, places = np.loadtxt(named.fetch("beauty", "published_priors.txt"), str).T
    rows, places = bench.events.users.find(users), places.astype(np.int64)
    kept = np.flatnonzero(-places <= prior_counts(bench.task.histories.lengths, model.config)[rows])
    kept = kept[np.lexsort((places[kept], rows[kept]))]
    lengths = np.bincount(rows[kept], minlength=len(bench.task.histories))
    return Histories.of_items(bench.test.items.find(items[kept]), lengths)


def clean_priors(bench: Bench, model: ASReP) -> Histories:
    return model.priors(bench.task.histories)


def fine_tuned(bench: Bench, model: ASReP, priors: Histories, epochs: int) -> Result:
    """Without early stopping, as the authors train: validation cannot see what a leaked test item adds."""
    task = replace(bench.task, histories=priors.followed_by(bench.task.histories), validation=None)
    network = Forward.fit(task, model.config.lasting(epochs), bench.run, model.generator.network)
    cases = bench.test.cases
    cases = replace(cases, query=replace(cases.query, priors=priors.take(cases.query.users)))
    return Result.of(score_cases(network, None, cases, repeats=False, seed=bench.run.seed), network)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", choices=list(TABLE))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=100, help="as given to `asrep reproduce`")
    parser.add_argument("--tuning-epochs", type=int, default=60)
    options = parser.parse_args()
    bench = Bench(read_events(options.data_set), Run(checkpoints=options.out / "checkpoints", progress=True))
    study = Study(options.data_set, bench, Schedule(options.epochs, options.epochs))
    choice = study.choice("asrep")
    model = cache(lambda: bench.fitted(choice))

    def row(source: Callable[[Bench, ASReP], Histories]) -> Result:
        return bench.kept(
            f"audit {source.__name__}",
            [choice.config.model_dump(), options.tuning_epochs],
            lambda: fine_tuned(bench, model(), source(bench, model()), options.tuning_epochs),
        )

    clean, sasrec = row(clean_priors), study.tested(study.choice("sasrec"))
    leaky = {"leaked": row(leaked_priors)}
    if options.data_set == "beauty":
        leaky["published priors"] = row(published_priors)
    results = {"clean": clean, **leaky}
    versus_sasrec, versus_clean = differences(results, sasrec), differences(leaky, clean)
    gains = np.subtract(TABLE[options.data_set]["asrep"], TABLE[options.data_set]["sasrec"])
    figures = {
        "published_gain": dict(zip(METRICS, gains.round(4), strict=True)),
        "tuning_epochs": options.tuning_epochs,
    }
    figures["rows"] = {
        name: {
            "measured": estimates(result),
            "versus_sasrec": versus_sasrec.get(name),
            "versus_clean": versus_clean.get(name),
        }
        for name, result in {"sasrec": sasrec, **results}.items()
    }
    record(f"leak-audit-{options.data_set}", figures)


if __name__ == "__main__":
    main()
