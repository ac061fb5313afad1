"""Whatever the test items are, a comparison fits the very same models."""

from dataclasses import replace

import numpy as np
import pytest
from evaluation.logs import TINY

from asrep.data.catalog import Catalog
from asrep.data.synthetic import shop
from asrep.data.vocabulary import Vocabulary
from asrep.models import asrep as asrep_model
from asrep.models.registry import MODELS
from asrep.runtime.run import Run
from asrep.studies import compare as comparing
from asrep.studies.plan import Splitting, plan_for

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
    """All that each model and the fallback consist of, and their priors, as they come to be scored."""
    plan = plan_for(events, Splitting(split), catalog=CATALOG)
    trained, found = plan.periods[0].test.histories, []
    score_cases = comparing.score_cases

    def spy(model, fallback, *arguments, repeats, **options):
        for each in filter(None, [model, fallback]):
            state = each.state()
            arrays = {name: array.tobytes() for name, array in state.arrays.items()}
            priors = each.priors(trained.take(np.flatnonzero(trained.lengths)))
            generated = None if priors is None else priors.to_lists()
            found.append((type(each).__name__, each.item_count, repeats, state.choices, arrays, generated))
        return score_cases(model, fallback, *arguments, repeats=repeats, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparing, "score_cases", spy)
        comparing.compare(plan, Run(device="cpu"), models=models, settings=TINY | settings)
    assert len(found) >= len(models)
    return found


@pytest.mark.parametrize("split", ["last", "time"])
def test_replacing_every_test_item_changes_no_model(split):
    changed = with_other_items(held_out(split))
    assert fitted(changed, split, list(MODELS)) == fitted(EVENTS, split, list(MODELS))


def test_without_early_stopping_replacing_every_validation_item_changes_no_model():
    changed = with_other_items(held_out("last", age=1))
    models = [name for name, kind in MODELS.items() if "early_stopping" in kind.config_type.model_fields]
    # Every other entry is the fallback, which has no such setting.
    one, other = (fitted(each, "last", models, early_stopping=False)[::2] for each in (changed, EVENTS))
    assert one == other


def test_by_date_models_are_refitted_on_the_validation_period():
    folds = plan_for(EVENTS).periods[0]
    times = EVENTS.histories.times
    changed = with_other_items((times >= folds.validation.cutoff) & (times < folds.test.cutoff))
    assert fitted(changed, "time", ["sasrec"])[0] != fitted(EVENTS, "time", ["sasrec"])[0]


def test_the_check_fails_with_the_authors_generation_input(monkeypatch):
    """Their generator reads reversed(train) + valid + test. Nothing else here sees a held-out item."""
    generate = asrep_model.generate

    def weights(events, *, leak):
        fold = plan_for(events, Splitting("last"), catalog=CATALOG).periods[0].test
        hidden = events.histories.keep(held_out("last") | held_out("last", age=1))
        backwards = fold.histories.reversed()
        authors_input = backwards.followed_by(hidden.renumbered(fold.items.find(events.items.ids)))

        def leaky(reverse, context, *rest):
            is_training = context.to_lists() == backwards.to_lists()
            return generate(reverse, authors_input if leak and is_training else context, *rest)

        monkeypatch.setattr(asrep_model, "generate", leaky)
        return fitted(events, "last", ["asrep"])

    changed = with_other_items(held_out("last"))
    assert weights(changed, leak=False) == weights(EVENTS, leak=False)
    assert weights(changed, leak=True) != weights(EVENTS, leak=True)
