"""`update` refuses an export that writes the same things differently, and sets odd times aside."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from product.shops import contents, ids, write_csv

import asrep


def season(first_user, start, days, count=150):
    random, rows = np.random.default_rng(first_user), []
    for user in range(first_user, first_user + count):
        place, at = int(random.integers(20)), start + timedelta(seconds=int(random.integers(days * 86_400)))
        rows += [
            (f"Cust{user}", f"00{(place + step) % 20 + 1}", at + timedelta(hours=5 * step))
            for step in range(3)
        ]
    return sorted(rows, key=lambda row: row[2])


OLD = season(1000, datetime(2024, 1, 1), 65)  # up to 6 March
NEW = season(2000, datetime(2024, 3, 7), 4, 30)
OVERLAPPING = OLD[-30:] + NEW


def table(rows):
    return pd.DataFrame([(user, item, str(at)) for user, item, at in rows], columns=["user", "item", "time"])


@pytest.fixture(scope="module")
def shipped():
    return asrep.train(asrep.read_events(table(OLD)), model="next-item")


def swapped(at):
    return at.replace(month=at.day, day=at.month) if at.day <= 12 else at


CHANGES = {
    "decimals": (lambda user, item, at: (user, item + ".0", at), "as decimal numbers"),
    "zeros": (lambda user, item, at: (user, item.lstrip("0"), at), "leading zeros"),
    "columns": (lambda user, item, at: (item, user, at), "look swapped"),
    "dates": (lambda user, item, at: (user, item, at.date()), "whole days"),
    "months": (lambda user, item, at: (user, item, swapped(at)), "day and month"),
}
WITH_OVERLAP = {
    "case": (lambda user, item, at: (user.lower(), item, at), "another case"),
    "minutes": (lambda user, item, at: (user, item, at.replace(second=0)), "whole minutes"),
    "east": (lambda user, item, at: (user, item, at + timedelta(hours=5.5)), "+5.5 hours"),
    "west": (lambda user, item, at: (user, item, at - timedelta(hours=8)), "-8 hours"),
}


@pytest.mark.parametrize(
    ("rows", "change", "cause"),
    [
        *(pytest.param(OVERLAPPING, *each, id=name) for name, each in (CHANGES | WITH_OVERLAP).items()),
        *(pytest.param(NEW, *each, id=f"{name}, no overlap") for name, each in CHANGES.items()),
    ],
)
def test_a_changed_export_is_refused_with_its_cause_unless_forced(
    cli, shipped, tmp_path, rows, change, cause
):
    shipped.save(tmp_path / "model")
    before, export = (
        contents(tmp_path / "model"),
        write_csv(tmp_path / "export.csv", [change(*row) for row in rows]),
    )
    assert cause in cli("update", tmp_path / "model", export, "--trend-only", status=2).err
    assert contents(tmp_path / "model") == before
    assert "Saved" in cli("update", tmp_path / "model", export, "--trend-only", "--force").out


@pytest.mark.parametrize(
    "rows",
    [
        OVERLAPPING,
        NEW,
        [(user, f"collection-{item}", at) for user, item, at in NEW],
        [(user, item, at + timedelta(days=7)) for user, item, at in OLD[-40:]],
        [(user, item, at + timedelta(days=200)) for user, item, at in NEW[:3]],
    ],
    ids=["overlap", "newcomers", "a new collection", "weekly reorders", "a shop that reopens"],
)
def test_a_sound_export_is_taken_whole(shipped, rows):
    updated = shipped.update(table(rows), trend_only=True)
    assert len(updated._engine.snapshot.histories.items) == len({*OLD, *rows})


@pytest.mark.parametrize("days", [35, 10_000])
def test_a_far_off_row_is_set_aside_even_once_it_is_stored(cli, shipped, tmp_path, days):
    odd = [("Cust1000", "007", NEW[-1][2] + timedelta(days=days))]
    clean = shipped.update(table(NEW), trend_only=True)
    assert ids(shipped.update(table(NEW[-2:] + odd), trend_only=True).recommend()) == ids(
        shipped.update(table(NEW[-2:]), trend_only=True).recommend()
    )

    asrep.train(asrep.read_events(table(OLD + odd), keep_odd=True), model="next-item").save(
        tmp_path / "model"
    )
    result = cli("update", tmp_path / "model", write_csv(tmp_path / "export.csv", NEW), "--no-keep-odd")
    assert "Stored events at times far from the rest were set aside" in result.err
    assert asrep.load(tmp_path / "model")._engine.snapshot.end == clean._engine.snapshot.end


def test_a_small_shops_updates_are_checked_together(cli, shipped, tmp_path):
    shipped.save(tmp_path / "model")
    said = []
    for day in range(5):
        rows = season(3000 + 100 * day, datetime(2024, 3, 7 + 2 * day), 1, 14)
        said.append(cli("update", tmp_path / "model", write_csv(tmp_path / "export.csv", rows)).err)
    assert "unchecked" in said[0]
    assert "from the last updates, as this one is small" in said[-1]


def test_a_model_that_diverged_is_never_saved(cli, log, tmp_path):
    assert (
        "diverged"
        in cli("train", log, "--out", tmp_path / "model", "--set", "learning_rate=1000", status=1).err
    )
    assert not (tmp_path / "model").exists()
