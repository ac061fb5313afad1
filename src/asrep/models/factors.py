"""What BPR-MF and LightGCN share: a vector for each user and item, the pairwise loss, and folding in."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from asrep.data.histories import Histories, Ints
from asrep.models.base import Model, State
from asrep.nn.items import Table
from asrep.nn.packing import on
from asrep.runtime.run import Run
from asrep.scoring.query import Query
from asrep.training.loop import Pass, Stage, Validation, train
from asrep.training.memory import require_memory, table_bytes
from asrep.training.negatives import outside
from asrep.training.networks import stopping_cases
from asrep.training.settings import LoopConfig, default, update_epochs
from asrep.training.task import Task


class FactorsConfig(LoopConfig):
    dim: int = Field(64, ge=1, le=4096, description="Width of the embeddings.")
    weight_decay: float = default(LoopConfig, "weight_decay", 0.0)


def summed(vectors: Tensor, histories: Histories) -> Tensor:
    """[histories, dim]: the sum of each history's item vectors, over the root of its length."""
    sums = functional.embedding_bag(
        on(vectors.device, histories.items), vectors, on(vectors.device, histories.offsets[:-1]), mode="sum"
    )
    return sums / on(vectors.device, histories.lengths).clamp(min=1).sqrt()[:, None]


class Tables(nn.Module):
    """The trained embeddings. They are the vectors themselves, unless a subclass refines them."""

    def __init__(self, task: Task, dim: int, run: Run, *, sparse: bool) -> None:
        super().__init__()
        random = run.random("weights")
        self.users = Table(len(task.histories), dim, random, sparse=sparse)
        self.items = Table(task.item_count, dim, random, sparse=sparse)

    def forward(self, users: Tensor | None, items: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The vectors of these users and items, then their embeddings."""
        embeddings = self.users(users), self.items(items)
        return *embeddings, *embeddings


class Factors(Model):
    """A user's vector is a linear map of their items' vectors, plus what training found beyond that.

    So the history that was trained on gives the trained vector, a stranger's is folded in from its items,
    and a known user's newer events count too.
    """

    config: FactorsConfig

    def __init__(self, config: FactorsConfig, tensors: dict[str, Tensor], epochs: int) -> None:
        self.config, self._tensors, self._epochs = config, tensors, epochs
        self.item_count = len(tensors["items"])

    @classmethod
    @abstractmethod
    def _tables(cls, task: Task, config: Any, run: Run) -> Tables: ...

    @classmethod
    def _trained(cls, task: Task, config: FactorsConfig, run: Run, epochs: int, start: Self | None) -> Self:
        size = table_bytes(len(task.histories) + task.item_count, config.dim, config, sparse=False)
        require_memory({"dim": size}, run.device)
        tables = cls._tables(task, config, run).to(run.device)
        if start is not None:
            for name, weight in tables.state_dict().items():
                rows = min(len(weight), len(start._tensors[name]))
                weight[:rows] = start._tensors[name][:rows]
        histories = task.histories
        active = np.flatnonzero(histories.lengths)

        def loss(rows: Ints, random: np.random.Generator) -> tuple[Tensor, float]:
            users = np.sort(active[rows])
            batch = histories.take(users)
            negatives = outside(batch, batch.owners, task.item_count, random)
            items, places = np.unique(np.stack([batch.items, negatives]), return_inverse=True)
            owners, (liked, other) = on(run.device, batch.owners), on(run.device, places)
            user_vectors, item_vectors, *embeddings = tables(on(run.device, users), on(run.device, items))
            apart = item_vectors.index_select(0, other) - item_vectors.index_select(0, liked)
            errors = functional.softplus((user_vectors.index_select(0, owners) * apart).sum(1))
            user_norms, item_norms = (embedding.square().sum(1) for embedding in embeddings)
            penalty = user_norms.index_select(0, owners).sum()
            penalty = penalty + item_norms.index_select(0, torch.cat([liked, other])).sum()
            return errors.sum() + config.l2 / 2 * penalty, len(negatives)

        def current(epochs: int = 0) -> Any:
            return cls(config, {**_folded(tables, histories), **tables.state_dict()}, epochs)

        cases = stopping_cases(task, config, run)
        stage = Stage(
            cls.__name__,
            tables,
            lambda _: Pass(histories.lengths[active], loss),
            (histories, config.model_dump()),
            Validation(cases, task.repeats, current) if cases else None,
        )
        outcome = train(stage, config.lasting(epochs), run)
        model: Self = current(outcome.epochs if start is None else start._epochs)
        model.record = outcome.record
        return model

    @classmethod
    def fit(cls, task: Task, config: FactorsConfig, run: Run) -> Self:
        return cls._trained(task, config, run, config.epochs, None)

    def refit(self, task: Task, run: Run) -> Self:
        return self._trained(task, self.config, run, self._epochs, None)

    def update(self, task: Task, run: Run) -> Self:
        return self._trained(task, self.config, run, update_epochs(self._epochs), self)

    def score(self, query: Query) -> Tensor:
        items, residuals = self._tensors["items"], self._tensors["residuals"]
        known = (query.users >= 0) & (query.users < len(residuals))
        own = residuals[on(items.device, np.where(known, query.users, 0))] * on(items.device, known)[:, None]
        return (summed(items, query.histories) @ self._tensors["fold"] + own) @ items.T

    def item_vectors(self) -> Tensor:
        return self._tensors["items"]

    def state(self) -> State:
        return State(self._tensors, {"epochs": self._epochs})

    @classmethod
    def restore(cls, state: State, config: FactorsConfig, device: torch.device) -> Self:
        return cls(config, {name: t.to(device) for name, t in state.tensors.items()}, state.choices["epochs"])


@torch.no_grad()
def _folded(tables: Tables, histories: Histories) -> dict[str, Tensor]:
    """The least-squares map from a history's items to its user's vector, and what it leaves over."""
    users, items, *_ = tables(None, None)
    sums = summed(items, histories)
    gram = sums.T @ sums
    ridge = 1e-3 * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
    fold = torch.linalg.solve(gram + ridge, sums.T @ users).contiguous()
    trained = on(users.device, histories.lengths > 0)[:, None]
    return {"items": items.detach().clone(), "fold": fold, "residuals": (users - sums @ fold) * trained}
