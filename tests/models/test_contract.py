"""What holds for every model."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import safetensors.torch
import torch
from models.planted import CPU, ITEMS, RUN, fit, rings, same, task_of, timed

from asrep.data.histories import Histories
from asrep.errors import AsrepError
from asrep.models.base import State
from asrep.models.table import MODELS
from asrep.scoring.query import Query
from asrep.scoring.ranking import target_ranks, top_k

MASKED = {"epochs": 60, "patience": 60}  # an epoch predicts only the hidden items
VARIANTS = {
    **{name: (name, {}) for name in MODELS},
    "asrep, bidirectional": ("asrep", {"bidirectional": True, **MASKED}),
    "bert4rec": ("bert4rec", MASKED),
    "sasrec, bce": ("sasrec", {"loss": "bce", "paper_layers": True, "sparse_updates": False, "l2": 1e-5}),
    "sasrec, softmax": ("sasrec", {"loss": "softmax"}),
    "sasrec, few negatives": ("sasrec", {"negatives": 16}),
    "auto, high effort": ("auto", {"effort": "high", "epochs": 3}),
}
COUNTING = {"popular", "trending", "buy-again"}
TRAINED = [name for name, kind in MODELS.items() if "learning_rate" in kind.config_type.model_fields]
TASK = task_of(rings())
every_variant = pytest.mark.parametrize("variant", VARIANTS)
every_model = pytest.mark.parametrize("name", MODELS)


@cache
def fitted(variant):
    name, settings = VARIANTS[variant]
    return fit(name, TASK, **settings)


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant not in COUNTING])
def test_it_learns_the_rings(variant):
    ranks = target_ranks(fitted(variant), TASK.validation, repeats=False)
    # Chance is 0.14. Without order, the best that can be had is one of the ring's unseen items.
    assert (ranks <= 6).mean() > 0.9
    if variant not in ("bpr", "lightgcn"):
        assert (ranks == 1).mean() > 0.7


def test_the_counting_models_each_learn_their_own_pattern():
    old, new = timed([[0, 1]] * 30), timed([[2, 3]] * 10, [200] * 10)
    task = replace(TASK, histories=old.stacked(new), validation=None, repeats=True)
    query = Query.of(Histories.of_lists([[7, 9, 9]]))
    lists = {name: top_k(fit(name, task), query, 2, repeats=True).items[0].tolist() for name in COUNTING}
    assert (sorted(lists["popular"]), lists["trending"], lists["buy-again"]) == ([0, 1], [3, 2], [9, 7])


@every_variant
def test_saved_and_loaded_it_scores_the_same(variant):
    model, query = fitted(variant), TASK.validation.query
    state = model.state()
    stored = safetensors.torch.save({key: t.clone().contiguous() for key, t in state.tensors.items()})
    again = State(safetensors.torch.load(stored), json.loads(json.dumps(state.choices)))
    assert torch.equal(model.restore(again, model.config, CPU).score(query), model.score(query))


@every_variant
def test_a_batch_scores_as_its_requests_do_alone(variant):
    model, query = fitted(variant), TASK.validation.query.take(np.arange(40))
    alone = torch.cat([model.score(query.take(np.array([row]))) for row in range(len(query))])
    torch.testing.assert_close(model.score(query), alone, atol=1e-3, rtol=1e-4)


@every_model
def test_the_seed_decides_the_model(name):
    first, second, other = (fit(name, TASK, replace(RUN, seed=seed), epochs=2) for seed in (1, 1, 2))
    assert same(first, second)
    assert name not in TRAINED or not same(first, other)


@every_model
def test_awkward_users_and_items(name):
    """Users with no event, one event, and the whole catalogue; and items that never occur."""
    awkward = timed([[5], [5, 6], list(range(ITEMS)) * 2])
    for item_count in ITEMS, ITEMS + 3:
        model = fit(name, task_of(rings(40).stacked(awkward), item_count), epochs=2, loss="bce")
        queries = Query.of(timed([[5], [item_count - 1], list(range(ITEMS))]))
        assert model.score(queries).isfinite().all()
        listed = (top_k(model, queries, 10, repeats=False).items >= 0).sum(1)
        assert listed.tolist() == [10, 10, item_count - ITEMS]


@every_model
def test_refit_and_update_take_in_new_items_and_users(name):
    grown = replace(TASK, histories=rings().stacked(timed([[ITEMS, 0, ITEMS + 1]])), item_count=ITEMS + 2)
    grown, before = replace(grown, validation=None), fitted(name).score(TASK.validation.query)
    for model in fitted(name).refit(grown, RUN), fitted(name).update(grown, RUN):
        scores = model.score(Query.of(timed([[ITEMS]])))
        assert scores.shape == (1, ITEMS + 2)
        assert scores.isfinite().all()
    assert torch.equal(fitted(name).score(TASK.validation.query), before)


@pytest.mark.parametrize("name", TRAINED)
def test_divergence_is_an_error_and_leaves_no_checkpoint_of_it(name, tmp_path):
    with pytest.raises(AsrepError, match=r"diverged.*Lower learning_rate"):
        fit(name, TASK, replace(RUN, checkpoints=tmp_path), learning_rate=1e30)
    saved = [t for path in tmp_path.iterdir() for t in safetensors.torch.load_file(path).values()]
    assert all(tensor.isfinite().all() for tensor in saved)


@pytest.mark.parametrize("name", TRAINED)
def test_without_early_stopping_every_stage_runs_exactly_its_epochs(name):
    record = fit(name, TASK, epochs=5, early_stopping=False).record
    stages = dict.fromkeys(epoch.stage for epoch in record)
    assert [(epoch.stage, epoch.epoch) for epoch in record] == [(s, n) for s in stages for n in range(1, 6)]
    assert record
