"""Making, training and restoring a network: the steps that the sequence models share."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from asrep.data.histories import Histories
from asrep.nn.items import ItemVectors, Table
from asrep.nn.network import Network, Shape
from asrep.nn.predictor import Predictor
from asrep.runtime.run import Run
from asrep.scoring.query import Cases, Query
from asrep.training.loop import Outcome, Stage, Validation, train
from asrep.training.objectives import Lesson, SequenceObjective
from asrep.training.settings import LoopConfig, NetworkConfig
from asrep.training.task import Task

_STOPPING_CASES = 8192
_STOPPING_SCORES = 1 << 27  # so that validating on a large catalogue costs less than the epoch


def shape_of(config: NetworkConfig, *, bidirectional: bool = False, gaps: bool = False) -> Shape:
    sizes = config.model_dump(include={"dim", "layers", "heads", "max_length", "paper_layers"})
    return Shape(**sizes, bidirectional=bidirectional, gaps=gaps)


def new_network(
    shape: Shape,
    item_count: int,
    config: NetworkConfig,
    run: Run,
    *,
    start: Network | None = None,
    features: Tensor | None = None,
) -> Network:
    """A network with random weights, or with those of `start` as far as they reach."""
    random = run.random("weights")
    ids = Table(item_count, shape.dim, random, sparse=config.sparse)
    network = Network(shape, ItemVectors(ids, features), random).to(run.device)
    if start is not None:
        inherit(network, start)
    return network


@torch.no_grad()
def inherit(module: torch.nn.Module, start: torch.nn.Module) -> None:
    """Copy the weights that both have. A table that has grown keeps its own new rows."""
    old = dict(start.named_parameters())
    for name, parameter in module.named_parameters():
        if name in old:
            rows = min(len(parameter), len(old[name]))
            parameter[:rows] = old[name][:rows]


def restored_network(shape: Shape, tensors: Mapping[str, Tensor], device: torch.device) -> Network:
    random = np.random.default_rng(0)
    ids = Table(0, shape.dim, random, sparse=False)
    ids.weight.data = torch.empty_like(tensors["items.ids.weight"])
    network = Network(shape, ItemVectors(ids), random)
    network.load_state_dict(tensors)
    return network.to(device)


def stopping_cases(task: Task, config: LoopConfig, run: Run) -> Cases | None:
    """The sample of validation cases that early stopping looks at after each epoch."""
    if task.validation is None or not config.early_stopping:
        return None
    count = min(_STOPPING_CASES, max(_STOPPING_SCORES // task.item_count, 1024))
    return task.validation.sample(count, run.random("stopping cases"))


def backward_cases(cases: Cases | None, item_count: int) -> Cases | None:
    """Cases for a reverse network: from the held-out basket, the last basket of the history before it.

    That step is not in the training events in either direction, so no more events need be held out.
    """
    if cases is None:
        return None
    later: Histories = cases.targets.keep(cases.targets.items < item_count)
    histories = cases.query.histories
    backward = Cases(Query.of(later), histories.keep(histories.ages == 0).distinct())
    rows = np.flatnonzero(later.lengths)
    return backward.take(rows) if len(rows) else None


def teach(
    name: str,
    network: Network,
    lesson: Lesson,
    cases: Cases | None,
    repeats: bool,
    config: NetworkConfig,
    run: Run,
) -> Outcome:
    """One stage of training, stopped early on `cases` if there are any."""
    validation = cases and Validation(cases, repeats, lambda: Predictor(network))
    settings = config.model_dump(include=set(NetworkConfig.model_fields))
    depends_on = settings, network.shape, replace(lesson, augment=None)
    objective = SequenceObjective(network, lesson, config)
    return train(Stage(name, network, objective, depends_on, validation or None, lesson.window), config, run)
