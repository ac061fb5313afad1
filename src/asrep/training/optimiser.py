"""AdamW, with a row-sparse form for embedding tables."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from asrep.nn.items import sparse_tables
from asrep.training.settings import LoopConfig

_EPSILON = 1e-8


class Optimiser:
    """A sparse table is stepped only in the rows that the batch used, at a cost that ignores its size.

    Those rows take AdamW's step without momentum, with one second moment a row. The decay of the moment and
    of the weights that a row missed while idle is made up when it is next used.
    """

    def __init__(self, module: nn.Module, config: LoopConfig) -> None:
        self._config = config
        self._tables = sparse_tables(module)
        self._moments = [table.new_zeros(len(table)) for table in self._tables]
        self._used_at = [torch.zeros_like(moments, dtype=torch.int64) for moments in self._moments]
        self._steps = 0
        dense = [p for p in module.parameters() if not any(p is table for table in self._tables)]
        groups = [
            {"params": [p for p in dense if p.ndim > 1], "weight_decay": config.weight_decay},
            {"params": [p for p in dense if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self._dense = torch.optim.AdamW(groups, config.learning_rate, (0.9, config.beta2), fused=True)

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients, and clear them."""
        self._steps += 1
        self._dense.step()
        self._dense.zero_grad()
        config = self._config
        for table, moments, used_at in zip(self._tables, self._moments, self._used_at, strict=True):
            assert table.grad is not None
            rows, grad = table.grad._indices()[0], table.grad._values()
            idle = self._steps - used_at[rows]
            fresh = torch.linalg.vector_norm(grad, dim=1).square() * ((1 - config.beta2) / grad.shape[1])
            moments[rows] = moment = moments[rows] * config.beta2**idle + fresh
            used_at.index_fill_(0, rows, self._steps)
            scale = config.learning_rate / ((moment / (1 - config.beta2**self._steps)).sqrt() + _EPSILON)
            kept = (1 - config.learning_rate * config.weight_decay) ** idle
            values = table.index_select(0, rows).mul_(kept[:, None]).addcmul_(grad, scale[:, None], value=-1)
            table.index_copy_(0, rows, values)
            table.grad = None

    def state(self) -> dict[str, Tensor]:
        dense = self._dense.state_dict()["state"]
        return {
            "steps": torch.tensor(self._steps),
            **{f"moments.{i}": moments for i, moments in enumerate(self._moments)},
            **{f"used_at.{i}": used_at for i, used_at in enumerate(self._used_at)},
            **{f"dense.{i}.{name}": value for i, values in dense.items() for name, value in values.items()},
        }

    def load(self, state: Mapping[str, Tensor]) -> None:
        self._steps = int(state["steps"])
        for i in range(len(self._tables)):
            self._moments[i].copy_(state[f"moments.{i}"])
            self._used_at[i].copy_(state[f"used_at.{i}"])
        dense: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            if key.startswith("dense."):
                _, index, name = key.split(".")
                dense.setdefault(int(index), {})[name] = value.clone()
        self._dense.load_state_dict({**self._dense.state_dict(), "state": dense})
