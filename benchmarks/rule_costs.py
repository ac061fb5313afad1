"""What a boost and a pin add to a request, and a page beside its four requests: rule_costs.py [MODEL].

On Online Retail, for stored customers, with the tutorial's shelves. MODEL keeps the model for the next run.
"""

import re
import statistics
import sys
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from logs import source_of
from recording import record

import asrep
from asrep.answering.pages import page_of
from asrep.answering.requests import request_of
from asrep.answering.shelves import ShelvesFile

SHELVES = Path(__file__).parents[1] / "docs" / "shelves.toml"


def retail_catalog() -> pd.DataFrame:
    """From the log: each product's usual title and price. Its variants share the digits of their code."""
    rows = pd.read_csv(source_of("retail"), dtype={"StockCode": str}).query("Quantity > 0 and UnitPrice > 0")
    items = rows.groupby("StockCode").agg(title=("Description", "last"), price=("UnitPrice", "median"))
    parents = [match[0] if (match := re.match(r"\d+", code)) else None for code in items.index]
    # Postage and fees have no digits, and are no stock.
    return items.assign(parent=parents, stock=[int(bool(each)) for each in parents]).reset_index()


def main(folder: Path | None) -> None:
    if folder and folder.exists():
        model = asrep.load(folder)
    else:
        model = asrep.train(asrep.read_events(source_of("retail")), catalog=retail_catalog())
        if folder:
            model.save(folder)
    engine, file = model._engine, ShelvesFile.read(SHELVES)
    snapshot, random, saved = engine.snapshot, np.random.default_rng(0), file.shelves(engine)
    users = random.choice(snapshot.users.ids, 200).tolist()
    products = snapshot.items.take(random.choice(snapshot.histories.items, 200)).ids
    rules = {
        "pin": [{"item": products[0], "position": 2}],
        "boost": [{"filter": {"price": {"min": 5}}, "factor": 2}],
    }

    def one_by_one(user: str, product: str) -> None:
        for fields in file.document["shelves"].values():
            person = {} if fields.get("question") == "similar" else {"user": user}
            engine.answer([request_of(items=[product] * ("question" in fields), **person, **fields)])

    ways = {
        "plain": lambda user, _: model.recommend(user=user),
        "ruled": lambda user, _: model.recommend(user=user, **rules),
        "four": one_by_one,
        "page": lambda user, product: page_of(
            engine, saved, list(saved), request_of(user=user, items=[product])
        ),
    }
    rounds = {name: [] for name in ways}
    for _ in range(8):  # the first round builds tables
        for name, ask in ways.items():
            start = process_time()
            list(map(ask, users, products))
            rounds[name].append((process_time() - start) / len(users) * 1000)
    ms = {name: round(statistics.median(times[1:]), 3) for name, times in rounds.items()}
    ratios = {"boost and pin": round(ms["ruled"] / ms["plain"], 2), "page": round(ms["page"] / ms["four"], 2)}
    record("rule-costs", {"ms": ms, **ratios})


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
