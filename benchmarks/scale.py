"""How time and memory grow, on the synthetic shop. Name one study:

events     an epoch of the default network at 2 and at 20 million events, over 100,000 items
catalogue  its step at 100,000 and at 1 million items
whole      10 million events of 2 million users and 1 million items, from the file to lists for 10,000 users
shortlist  how many of the exact generator's priors the shortlisted one finds, at 100,000 items
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
from asrep.models.auto.member import Epochs, Recipe, Teacher
from asrep.nn.predictor import Predictor
from measuring import python
from recording import record

import asrep
from asrep.data.histories import SECOND
from asrep.data.synthetic import shop
from asrep.models.choice import choose
from asrep.models.priors import SHORTLIST, Reverse, Shortlist, generate
from asrep.recommender.export import exported_users, lists_of
from asrep.runtime.run import Run
from asrep.training.task import Task


def task_of(events: int, items: int) -> Task:
    return Task(histories=shop(users=events // 5, items=items, titles=False)[0].histories, item_count=items)


def epoch(events: str, items: str) -> None:
    task, config = task_of(int(events), int(items)), choose("auto", None, {}).config
    teacher = Teacher(task, None, config, Recipe(), Run(), "")
    teacher.trained(Epochs(0, 1, 0), None)
    print(json.dumps({"epoch_seconds": round(teacher.record[0].seconds, 1)}))


def growth(small: tuple[int, int], large: tuple[int, int]) -> dict:
    rows = []
    for events, items in small, large:
        usage, printed = python(__file__, "epoch", events, items)
        rows.append({"events": events, "items": items, "peak_gb": usage["peak_gb"], **json.loads(printed)})
    ratios = {key: round(rows[1][key] / rows[0][key], 2) for key in ("epoch_seconds", "peak_gb")}
    return {"runs": rows, "ratios": ratios}


def write(path: str) -> None:
    h = shop(users=2_000_000, items=1_000_000, titles=False)[0].histories
    # Skew leaves much of a large catalogue unsold, so one event of each item is planted.
    items, random = h.items.copy(), np.random.default_rng(0)
    items[random.choice(len(items), 1_000_000, replace=False)] = np.arange(1_000_000)
    duckdb.register("log", {"user": h.owners, "item": items, "time": h.times // SECOND})
    duckdb.table("log").write_csv(path)


def recommend(folder: str) -> None:
    engine, started = asrep.load(folder)._engine, time.perf_counter()
    rows = sum(len(batch["item"]) for batch in lists_of(engine, exported_users(engine)[:10_000], 10))
    sizes = {"users": len(engine.snapshot.users), "items": len(engine.snapshot.items)}
    stages = [(each.stage, round(each.seconds)) for each in engine.snapshot.training.epochs]
    print(
        json.dumps(
            {**sizes, "rows": rows, "listing_seconds": round(time.perf_counter() - started), "stages": stages}
        )
    )


def whole() -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        log, model = Path(scratch, "log.csv"), Path(scratch, "model")
        python(__file__, "write", log)
        training, _ = python("-m", "asrep", "train", log, "--out", model, "--set=epochs=1")
        listing, printed = python(__file__, "recommend", model)
    return {"train": training, "recommend": listing, **json.loads(printed)}


def shortlist() -> dict:
    task = task_of(500_000, 100_000)
    reverse = Reverse.fit(task, choose("asrep", None, {"epochs": 4}).config, Run())
    context, counts = task.histories.take(np.arange(5000)).reversed(), np.ones(5000, np.int64)
    exact = generate(Shortlist(Predictor(reverse.network), np.arange(task.item_count)), context, counts)
    found = generate(reverse.shortlist, context, counts)
    return {"items": task.item_count, "shortlist": SHORTLIST, "recall": (exact.items == found.items).mean()}


STUDIES = {
    "events": lambda: growth((2_000_000, 100_000), (20_000_000, 100_000)),
    "catalogue": lambda: growth((2_000_000, 100_000), (2_000_000, 1_000_000)),
    "whole": whole,
    "shortlist": shortlist,
}

if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or [""]
    if name in STUDIES:
        record(f"scale-{name}", STUDIES[name]())
    elif step := {"epoch": epoch, "write": write, "recommend": recommend}.get(name):
        step(*arguments)
    else:
        sys.exit(__doc__)
