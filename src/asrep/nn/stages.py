"""Making and training a network, and turning it into an encoder: the steps that the sequence models share."""

from collections.abc import Mapping

import torch

from asrep.data.histories import Floats
from asrep.kernels import library
from asrep.models.settings import NetworkConfig
from asrep.nn.items import EmbeddingTable, ItemEmbeddings
from asrep.nn.loop import Stage, TrainingResult, Validation, train
from asrep.nn.network import Network
from asrep.nn.objectives import Objective, SequenceLoss
from asrep.nn.tensors import to_tensor
from asrep.runtime.progress import say
from asrep.runtime.run import Run
from asrep.scoring.encoder import ITEM_EMBEDDINGS, Architecture, Encoder
from asrep.scoring.query import Cases


def new_network(
    architecture: Architecture,
    item_count: int,
    config: NetworkConfig,
    run: Run,
    features: Floats | None = None,
) -> Network:
    """A network with random weights. `features` are the items' content."""
    if run.progress and run.device == "cpu" and not library.built():
        say(
            "Warning: the C kernels were not built, so training is about 1.5 times slower. Install asrep "
            "again on a machine with a C compiler that supports OpenMP."
        )
    random = run.random("weights")
    ids = EmbeddingTable(item_count, architecture.dim, random, sparse=config.sparse)
    items = ItemEmbeddings(ids, None if features is None else to_tensor(features, "cpu"))
    return Network(architecture, items, random).to(run.device)


@torch.no_grad()
def load_weights(module: torch.nn.Module, weights: Mapping[str, Floats]) -> None:
    """Copy in the weights that both have. A table that has grown keeps its own new rows."""
    for name, parameter in module.named_parameters():
        if name in weights:
            rows = min(len(parameter), len(weights[name]))
            parameter[:rows] = to_tensor(weights[name][:rows], parameter.device)


@torch.no_grad()
def encoder_of(network: Network) -> Encoder:
    """The network as it is now, to answer with. On a CPU the two may share memory."""
    weights = {name: each for name, each in network.state_dict().items() if not name.startswith("items.")}
    weights[ITEM_EMBEDDINGS] = network.items()
    return Encoder(network.architecture, {name: each.numpy(force=True) for name, each in weights.items()})


def train_stage(
    name: str,
    network: Network,
    objective: Objective,
    cases: Cases | None,
    repeats: bool,
    config: NetworkConfig,
    run: Run,
    give_up: tuple[int, float] = (0, 0.0),
) -> TrainingResult:
    """One stage of training, stopped early on `cases` if there are any. See `Validation` for `give_up`."""
    validation = Validation(cases, repeats, lambda: encoder_of(network), give_up) if cases else None
    depends_on = config.model_dump(include=set(NetworkConfig.model_fields)), network.architecture, objective
    loss = SequenceLoss(network, objective, config)
    return train(Stage(name, network, loss, depends_on, validation, objective.ema), config, run)
