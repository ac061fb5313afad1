"""The examples in docstrings, run on a small camping shop."""

import doctest
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import asrep

SOURCE = Path(asrep.__file__).parent
MODULES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.fixture(scope="module")
def names():
    """Campers buy a tent, and the next day a stove with gas. Some come back for a mug or a lamp."""
    rows = []
    for user in range(60):
        day = pd.Timestamp("2024-01-01") + pd.Timedelta(days=user)
        later = [("mug", 2)] * (user % 3 == 0) + [("lamp", 3)] * (user % 5 == 0)
        for item, days in [("tent", 0), ("stove", 1), *[("gas", 1)] * (user % 4 > 0), *later]:
            rows.append((f"user-{user}", item, day + pd.Timedelta(days=days)))
    events = asrep.read_events(pd.DataFrame(rows, columns=["user", "item", "time"]))
    catalog = pd.DataFrame({"item": ["tent", "stove", "gas", "mug", "lamp"], "price": [200, 60, 12, 8, 25]})
    return {
        "pd": pd,
        "events": events,
        "model": asrep.train(events, catalog=catalog, settings={"effort": "low"}),
    }


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_hold(module, names):
    failed, attempted = doctest.testmod(import_module(module), extraglobs=names)
    assert attempted
    assert not failed
