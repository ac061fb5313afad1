"""Whatever the test items are, a comparison fits the very same models."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from evaluation.logs import TINY

from asrep.data.catalog import Catalog
from asrep.data.splits import cut_last
from asrep.data.synthetic import shop
from asrep.data.vocabulary import Vocabulary
from asrep.experiments import compare as comparing
from asrep.experiments import plan as planning
from asrep.experiments.plan import Splitting, plan_for
from asrep.models.table import MODELS
from asrep.runtime.run import Run

EVENTS = shop(users=120, items=40)[0]
CATALOG = Catalog(Vocabulary(("sku-01", "unsold")), ("", ""))


def held_out(split, age=0):
    histories = EVENTS.histories
    if split == "time":
        return histories.times >= plan_for(EVENTS).periods[0].test.cutoff
    has_older = np.bincount(histories.owners, histories.ages > age) > 0
    return (histories.ages == age) & has_older[histories.owners]


def with_other_items(mask):
    """Half become a new item that renumbers all the rest, and half a repurchase, enough to allow repeats."""
    histories = EVENTS.histories
    items = histories.items + 1
    others = np.where(histories.owners % 2, items[histories.offsets[histories.owners]], 0)
    changed = replace(histories, items=np.where(mask, others, items))
    return replace(EVENTS, histories=changed, items=Vocabulary(("a new item", *EVENTS.items.ids)))


def fitted(events, split, models, **settings):
    """All that each model and the fallback consist of, as they come to be scored."""
    found = []
    score_cases = comparing.score_cases

    def spy(model, fallback, *arguments, repeats, **options):
        for each in filter(None, [model, fallback]):
            state = each.state()
            tensors = {name: tensor.detach().numpy().tobytes() for name, tensor in state.tensors.items()}
            found.append((type(each).__name__, each.item_count, repeats, state.choices, tensors))
        return score_cases(model, fallback, *arguments, repeats=repeats, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparing, "score_cases", spy)
        plan = plan_for(events, Splitting(split), catalog=CATALOG)
        comparing.compare(plan, Run(device=torch.device("cpu")), models=models, settings=TINY | settings)
    assert len(found) >= len(models)
    return found


@pytest.mark.parametrize("split", ["last", "time"])
def test_replacing_every_test_item_changes_no_model(split):
    changed = with_other_items(held_out(split))
    assert fitted(changed, split, list(MODELS)) == fitted(EVENTS, split, list(MODELS))


def test_without_early_stopping_replacing_every_validation_item_changes_no_model():
    changed, models = with_other_items(held_out("last", age=1)), ["asrep", "popular"]
    assert fitted(changed, "last", models, early_stopping=False) == fitted(
        EVENTS, "last", models, early_stopping=False
    )


def test_by_date_models_are_refitted_on_the_validation_period():
    folds = plan_for(EVENTS).periods[0]
    times = EVENTS.histories.times
    changed = with_other_items((times >= folds.validation.cutoff) & (times < folds.test.cutoff))
    assert fitted(changed, "time", ["sasrec"])[0] != fitted(EVENTS, "time", ["sasrec"])[0]


def test_the_check_notices_a_leak(monkeypatch):
    last_folds = planning.last_folds

    def leaky(events, catalog_items):
        folds = last_folds(events, catalog_items)
        tests = cut_last(events.histories).target.renumbered(folds.test.items.find(events.items.ids))
        histories = folds.validation.histories.followed_by(tests)
        return replace(folds, validation=replace(folds.validation, histories=histories))

    monkeypatch.setattr(planning, "last_folds", leaky)
    assert fitted(with_other_items(held_out("last")), "last", ["asrep"]) != fitted(EVENTS, "last", ["asrep"])
