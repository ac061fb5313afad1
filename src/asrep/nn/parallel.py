"""One step's gradients, on one worker or shared among several."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from asrep.data.histories import Ints
from asrep.nn.items import sparse_tables
from asrep.runtime import workers

Loss = Callable[[Ints], tuple[Tensor, float]]  # of some examples: a sum, and its weight


def share_of(sizes: Ints, rank: int, count: int) -> Ints:
    """The examples of one worker. They are dealt largest first, to and fro, which evens out the events."""
    turns = np.arange(len(sizes)) % (2 * count)
    return np.sort(np.argsort(-sizes, kind="stable")[np.minimum(turns, 2 * count - 1 - turns) == rank])


class _Dense(nn.Module):
    """The parameters that DistributedDataParallel is to average, around any loss."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(parameters)

    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()


class Gradients:
    """Gives every worker the gradients that one worker would get from the whole batch."""

    def __init__(self, module: nn.Module) -> None:
        self._count, self._tables = workers.count(), sparse_tables(module)
        dense = _Dense([p for p in module.parameters() if not any(p is table for table in self._tables)])
        shared = self._count > 1 and len(dense.weights)
        self._run = DistributedDataParallel(dense) if shared else dense

    def take(self, loss: Loss, rows: Ints, sizes: Ints) -> Tensor:
        """Fill in the gradients of the mean loss of `rows`, and return this worker's part of that mean."""
        if self._count == 1:
            summed, weight = loss(rows)
            mean = summed / weight
            torch.autograd.backward(mean)
            return mean.detach()
        own = rows[share_of(sizes[rows], workers.rank(), self._count)]

        def scaled() -> Tensor:
            # A worker without examples must still take part, so it repeats one for nothing.
            summed, weight = loss(own if len(own) else rows[:1])
            total = summed.new_full((), weight * bool(len(own)))
            distributed.all_reduce(total)
            return summed * (self._count * bool(len(own)) / total)

        part: Tensor = self._run(scaled)
        torch.autograd.backward(part)
        for table in self._tables:
            self._average_rows(table)
        return part.detach() / self._count

    def _average_rows(self, table: nn.Parameter) -> None:
        """NCCL cannot reduce sparse tensors, so the workers exchange the rows that they used."""
        assert table.grad is not None
        rows, values = table.grad._indices()[0], table.grad._values() / self._count
        counts = workers.gathered(len(rows))
        parts = []
        for own in rows, values:
            padded = own.new_zeros(max(counts), *own.shape[1:])
            padded[: len(own)] = own
            received = [torch.empty_like(padded) for _ in counts]
            distributed.all_gather(received, padded)
            parts.append(torch.cat([part[:size] for part, size in zip(received, counts, strict=True)]))
        summed = torch.sparse_coo_tensor(parts[0][None], parts[1], table.shape, check_invariants=False)
        table.grad = summed.coalesce()
