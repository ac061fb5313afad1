"""BPR-MF (Rendle et al., 2009): matrix factorisation with a pairwise loss. It ignores order."""

from pydantic import Field

from asrep.models.factors import Factors, FactorsConfig, Tables
from asrep.runtime.run import Run
from asrep.training.task import Task


class BPRConfig(FactorsConfig):
    l2: float = Field(1e-2, ge=0, description="L2 penalty on the embeddings.")
    epochs: int = Field(150, ge=1, description="Passes; with early stopping, the most.")
    patience: int = Field(8, ge=1, description="Epochs without a gain before training stops.")
    sparse_updates: bool = Field(True, description="Update only the embedding rows that a step uses.")


class BPR(Factors):
    config_type = BPRConfig

    @classmethod
    def _tables(cls, task: Task, config: BPRConfig, run: Run) -> Tables:
        return Tables(task, config.dim, run, sparse=config.sparse_updates)
