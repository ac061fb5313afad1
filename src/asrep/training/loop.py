"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor, nn

from asrep.data.histories import Ints
from asrep.errors import AsrepError
from asrep.evaluation.metrics import ndcg
from asrep.runtime.progress import bar, say
from asrep.runtime.run import Epoch, Run
from asrep.scoring.query import Cases, Scorer
from asrep.scoring.ranking import target_ranks
from asrep.training.checkpoints import Checkpoint
from asrep.training.optimiser import Optimiser
from asrep.training.settings import LoopConfig

_LEAST_STEPS = 64  # an epoch, where the batch size is scaled to the log
_SNAPSHOTS = 8  # an epoch, for the moving average: a fixed number, as each touches every weight
_AVERAGED_EPOCHS = 2.0  # the moving average's time constant


@dataclass(frozen=True, eq=False)
class Pass:
    """One epoch's examples."""

    sizes: Ints  # [examples] events in each
    loss: Callable[[Ints, np.random.Generator], tuple[Tensor, float]]  # of some: a sum, and its weight


@dataclass(frozen=True, eq=False)
class Validation:
    cases: Cases
    repeats: bool
    scorer: Callable[[], Scorer]  # over the module's weights as they are now

    def measure(self) -> float:
        """NDCG without a cut-off, which is less noisy than at 10 since every case counts."""
        ranks = target_ranks(self.scorer(), self.cases, repeats=self.repeats)
        return float(ndcg(ranks, self.cases.targets).mean())


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    module: nn.Module
    objective: Callable[[np.random.Generator], Pass]
    depends_on: object  # the objective's data and settings, to name the checkpoint
    validation: Validation | None = None  # turns early stopping on


@dataclass(frozen=True)
class Outcome:
    record: tuple[Epoch, ...]
    epochs: int  # the epoch whose weights were kept


def train(stage: Stage, config: LoopConfig, run: Run) -> Outcome:
    """Train `stage.module` in place, continuing from its checkpoint if the run has one."""
    module, validation = stage.module, stage.validation
    weights = {name: parameter.data for name, parameter in module.named_parameters()}
    held_out = validation and (validation.cases, validation.repeats)
    settings = {name: getattr(config, name) for name in LoopConfig.model_fields}
    checkpoint = Checkpoint(run, stage.name, module.state_dict(), stage.depends_on, held_out, settings)
    optimiser = Optimiser(module, config)
    average = _copy(weights) if config.averaging else weights
    best: dict[str, Tensor] = {}
    record: list[Epoch] = []

    def finished() -> bool:
        return len(record) >= config.epochs or len(record) - _best_epoch(record) >= config.patience

    if saved := checkpoint.load():
        groups, facts = saved
        record, best = [Epoch(**epoch) for epoch in facts["record"]], groups["best"]
        if not finished():
            _assign(average, groups["average"])
            _assign(weights, groups["weights"])
            optimiser.load(groups["optimiser"])
        if run.progress:
            say(f"{stage.name}: resumed after epoch {len(record)}")

    while not finished():
        started, number = time.perf_counter(), len(record) + 1
        loss = _epoch(stage, number, optimiser, weights, average, config, run)
        if not (math.isfinite(loss) and all(torch.isfinite(value.sum()) for value in weights.values())):
            raise AsrepError(
                f"Training diverged in epoch {number} of {stage.name}: the loss or the weights are no "
                f"longer finite. Lower learning_rate (now {config.learning_rate:g})."
            )
        with _swapped(weights, average):
            score = validation.measure() if validation else None
        record.append(Epoch(stage.name, number, loss, score, time.perf_counter() - started))
        if _best_epoch(record) == number:
            best = _copy(average)
        if run.checkpoints:
            live = {"weights": weights, "average": _copy(average), "optimiser": optimiser.state()}
            checkpoint.save(
                {"best": best, **({} if finished() else live)}, {"record": [*map(asdict, record)]}
            )
        if run.progress:
            measured = "" if score is None else f", validation NDCG {score:.4f}"
            say(f"{stage.name}: epoch {number}, loss {loss:.4f}{measured}, {record[-1].seconds:.1f} s")
        if run.on_epoch:
            run.on_epoch(record[-1])
    _assign(weights, best)
    return Outcome(tuple(record), _best_epoch(record))


def _epoch(
    stage: Stage,
    number: int,
    optimiser: Optimiser,
    weights: dict[str, Tensor],
    average: dict[str, Tensor],
    config: LoopConfig,
    run: Run,
) -> float:
    random = run.random(stage.name, number)
    examples = stage.objective(random)
    order = random.permutation(len(examples.sizes))
    size = config.batch_size or min(max(len(order) // _LEAST_STEPS, 8), 256)
    steps = -(-len(order) // size)
    snapshots = min(_SNAPSHOTS, steps)
    total = torch.zeros((), device=run.device)  # stays on the device, so that no step waits for it
    with bar(f"{stage.name}: epoch {number}", steps, shown=run.progress) as advance:
        for snapshot, part in enumerate(np.array_split(np.arange(steps), snapshots), 1):
            for step in part:
                summed, weight = examples.loss(order[step * size : (step + 1) * size], random)
                loss = summed / weight
                torch.autograd.backward(loss)
                optimiser.step()
                total += loss.detach()
                advance(1)
            if average is not weights:
                # The window opens gradually, so that the random start is soon forgotten.
                window = min(_AVERAGED_EPOCHS, (number - 1 + snapshot / snapshots) / 4)
                for name, value in average.items():
                    value.lerp_(weights[name], 1 - math.exp(-1 / (snapshots * window)))
    return float(total) / steps


def _best_epoch(record: list[Epoch]) -> int:
    """The first of the best on validation; without validation, the last."""
    if not record or record[0].validation is None:
        return len(record)
    return max(record, key=lambda epoch: epoch.validation or 0.0).epoch


def _copy(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in tensors.items()}


def _assign(tensors: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(values[name])


@contextmanager
def _swapped(tensors: dict[str, Tensor], values: dict[str, Tensor]) -> Iterator[None]:
    before = _copy(tensors)
    _assign(tensors, values)
    yield
    _assign(tensors, before)
