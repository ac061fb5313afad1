"""BPR-MF (Rendle et al., 2009): matrix factorisation with a pairwise loss. It ignores order."""

from pydantic import Field

from asrep.models.factors import Factors, FactorsConfig, Tables
from asrep.runtime.run import Run
from asrep.training.settings import default
from asrep.training.task import Task


class BPRConfig(FactorsConfig):
    l2: float = default(FactorsConfig, "l2", 3e-2)
    learning_rate: float = default(FactorsConfig, "learning_rate", 1e-2)
    epochs: int = default(FactorsConfig, "epochs", 150)
    patience: int = default(FactorsConfig, "patience", 8)
    sparse_updates: bool = Field(True, description="Update only the embedding rows that a step uses.")


class BPR(Factors):
    config_type = BPRConfig

    @classmethod
    def _tables(cls, task: Task, config: BPRConfig, run: Run) -> Tables:
        return Tables(task, config.dim, run, sparse=config.sparse_updates)
