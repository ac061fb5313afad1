"""The index, mapped files and forks, with the thresholds lowered to fit a small shop."""

import mmap
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from product.shops import ids

import asrep
from asrep.data.synthetic import attributes, shop
from asrep.lifecycle import indexing
from asrep.scoring import index
from asrep.snapshot import INDEX
from asrep.store import arrays


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    events, catalog = shop(users=3000, items=3000)
    table = pd.DataFrame(
        {"item": catalog.items.ids, **{name: each.cells() for name, each in attributes(3000).items()}}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexing, "INDEXED_FROM", 1000)
        model = asrep.train(events, catalog=table, settings={"dim": 16, "epochs": 3})
    model.save(folder := tmp_path_factory.mktemp("indexed") / "model")
    return folder


@pytest.mark.parametrize(
    "rules",
    [{}, {"filter": {"price": {"max": 30}}}, {"filter": {"price": {"max": 5}}}, {"max_per": {"category": 1}}],
)
def test_lists_are_full_and_nearly_the_exact_ones(indexed, monkeypatch, rules):
    monkeypatch.setattr(index, "_NARROW", 100)
    model, searches, nearest = asrep.load(indexed), [], index.IndexRetriever._nearest
    monkeypatch.setattr(
        index.IndexRetriever, "_nearest", lambda *given: searches.append(1) or nearest(*given)
    )
    users = model._engine.snapshot.users.ids[:200]
    exact = model.recommend_many(users, exact=True, **rules).to_pandas()
    assert not searches
    found = model.recommend_many(users, **rules).to_pandas()
    assert searches or rules == {"filter": {"price": {"max": 5}}}
    assert len(found) == len(exact) == 2000
    both = found.merge(exact, on=["user", "item"])
    assert len(both) > 0.95 * len(exact)
    np.testing.assert_allclose(both["score_x"], both["score_y"], atol=1e-3)


def test_an_item_newer_than_the_index_is_listed(indexed):
    model = asrep.load(indexed)
    end = model._engine.snapshot.end // 10**9
    rush = [
        (f"fan-{fan}", item, end + step)
        for fan in range(300)
        for step, item in enumerate(["sku-0001", "novelty"], 1)
    ]
    updated = model.update(pd.DataFrame(rush, columns=["user", "item", "time"]), trend_only=True)
    assert updated._engine.snapshot.parts[INDEX] is model._engine.snapshot.parts[INDEX]
    assert "novelty" in ids(updated.recommend([("sku-0001", end + 5)]))


def test_large_files_are_mapped_and_outlive_their_version(indexed, monkeypatch, tmp_path):
    expected = asrep.load(indexed)
    expected.save(tmp_path / "model")
    monkeypatch.setattr(arrays, "MAPPED_FROM", 0)
    model = asrep.load(tmp_path / "model")
    assert isinstance(model._engine.snapshot.histories.items.base.base.obj, mmap.mmap)
    for name in "popular", "trending":
        asrep.train(shop(users=50)[0], model=name).save(tmp_path / "model")
    assert model.recommend(user="user-0001") == expected.recommend(user="user-0001")


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_process_may_fork_after_it_has_answered(indexed):
    program = """
import multiprocessing, sys, asrep
model = asrep.load(sys.argv[1], device="cpu")
def rows(exact):
    return len(model.recommend_many(model._engine.snapshot.users.ids[:300], exact=exact))
before = [rows(True), rows(False)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(rows, [True, False]).get(60) == before
"""
    subprocess.run(
        [sys.executable, "-c", program, indexed], check=True, env={"OMP_NUM_THREADS": "2"}, timeout=120
    )
