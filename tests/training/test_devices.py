"""The path that a GPU takes: as far as it can run without one, and then on one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from models.planted import CPU, ITEMS, RUN, choice, fit, rings, task_of

from asrep.models.table import MODELS
from asrep.nn import fused, ops
from asrep.scoring.ranking import target_ranks
from asrep.training.networks import new_network, shape_of
from asrep.training.objectives import Lesson, SequenceObjective
from asrep.training.optimiser import Optimiser
from asrep.training.parallel import Gradients

TASK = task_of(rings())
LOSSES = ["bce", "softmax", "sampled-softmax"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def stepper(device, **settings):
    config, random = choice("sasrec", negatives=16, **settings).config, np.random.default_rng(0)
    network = new_network(shape_of(config, gaps=True), ITEMS, config, replace(RUN, device=device))
    examples = SequenceObjective(network, Lesson(TASK.histories, horizon=2), config)(random)
    gradients = Gradients(network)
    return (
        network,
        config,
        lambda: gradients.take(lambda rows: examples.loss(rows, random), np.arange(20), examples.sizes),
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_the_gradients_need_no_value_from_the_device(loss):
    """A meta tensor has no values, so reading one, which is what makes a host wait, raises."""
    network, _, take = stepper(torch.device("meta"), loss=loss, dropout=0, sparse_updates=False)
    assert take().is_meta
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("mixed", [False, True])
def test_plain_pytorch_learns_in_full_and_in_mixed_precision(mixed, monkeypatch):
    monkeypatch.setattr(fused, "LIBRARY", None)
    monkeypatch.setattr(
        ops, "mixed_precision", lambda _: torch.autocast("cpu", torch.bfloat16, enabled=mixed)
    )
    assert (target_ranks(fit("sasrec", TASK, epochs=5), TASK.validation, repeats=False) == 1).mean() > 0.7


@needs_gpu
@pytest.mark.parametrize("loss", LOSSES)
def test_a_step_never_waits_for_the_gpu(loss):
    network, config, take = stepper(torch.device("cuda"), loss=loss)
    optimiser = Optimiser(network, config)
    torch.cuda.set_sync_debug_mode("error")
    try:
        mean = take()
        optimiser.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert mean.isfinite()


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_model_from_the_gpu_scores_the_same_on_the_cpu(name):
    model = fit(name, TASK, replace(RUN, device=torch.device("cuda")), prior_count=0)
    state = model.state()
    moved = replace(state, tensors={key: tensor.cpu() for key, tensor in state.tensors.items()})
    query = TASK.validation.query
    expected = model.restore(moved, model.config, CPU).score(query)
    torch.testing.assert_close(model.score(query).cpu(), expected, atol=1e-2, rtol=1e-3)
