"""The four real logs, split as the accuracy benchmarks split them."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from asrep.data.catalog import Catalog, read_catalog
from asrep.data.events import Events
from asrep.data.reading import read_events
from asrep.experiments.plan import Plan, Splitting, plan_for


def _ties_shuffled(events: Events) -> Events:
    """The published order puts a day's items in ascending order, which a model can learn."""
    h = events.histories
    order = np.lexsort((np.random.default_rng(0).random(len(h.items)), h.times, h.owners))
    return replace(events, histories=replace(h, items=h.items[order]))


@cache
def _titles() -> Catalog:
    return read_catalog("beauty")


def plan_of(name: str) -> Plan:
    """`name` is beauty, beauty-titles, beauty-shuffled, phones, movietweetings or retail."""
    if name == "retail":
        path = Path(os.environ["ASREP_DATA"], "online-retail", "online_retail.csv.gz")
        return plan_for(read_events(path, where="Quantity > 0"), Splitting(rolling=3))
    if name == "movietweetings":
        return plan_for(read_events(name), Splitting(rolling=3))
    data_set, _, variant = name.partition("-")
    events = read_events(data_set)
    events = _ties_shuffled(events) if variant == "shuffled" else events
    return plan_for(events, catalog=_titles() if variant == "titles" else None)
