"""The settings that the trained models share."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

# Where the batch size is scaled to the log.
_LEAST_STEPS = 64  # an epoch
_LEAST_BATCH = 32


class Config(BaseModel):
    """A model's settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def default(config: type[Config], name: str, value: object) -> Any:
    """The setting `name` of `config`, with its limits and its description, but another default."""
    field = config.model_fields[name]
    limits = {
        key: getattr(rule, key)
        for rule in field.metadata
        for key in ("gt", "ge", "lt", "le")
        if hasattr(rule, key)
    }
    return Field(value, description=field.description, **limits)


class LoopConfig(Config):
    batch_size: int = Field(0, ge=0, description="Histories a step; 0 scales it to the log, up to 256.")
    learning_rate: float = Field(3e-3, gt=0, description="Adam's step size.")
    beta2: float = Field(0.98, gt=0, lt=1, description="Adam's decay of squared gradients.")
    weight_decay: float = Field(0.05, ge=0, description="Decoupled decay of weight matrices, as in AdamW.")
    l2: float = Field(0.0, ge=0, description="L2 penalty on the embeddings.")
    averaging: bool = Field(True, description="Keep a moving average of the weights as the result.")
    epochs: int = Field(60, ge=1, description="Passes a stage; with early stopping, the most.")
    early_stopping: bool = Field(True, description="Keep the epoch that is best on validation.")
    patience: int = Field(4, ge=1, description="Epochs without a gain before a stage stops.")

    def examples_a_step(self, examples: int) -> int:
        return self.batch_size or min(max(examples // _LEAST_STEPS, _LEAST_BATCH), 256)

    def lasting(self, epochs: int) -> Self:
        return self.model_copy(update={"epochs": epochs})


def update_epochs(epochs: int) -> int:
    """How long to continue from weights that took `epochs` to learn."""
    return -(-epochs // 10)


class NetworkConfig(LoopConfig):
    dim: int = Field(64, ge=1, le=4096, description="Width of the embeddings and of every layer.")
    layers: int = Field(2, ge=1, le=64, description="Transformer layers.")
    heads: int = Field(2, ge=1, description="Attention heads; must divide dim.")
    max_length: int = Field(50, ge=2, le=4096, description="Newest events that the network reads.")
    dropout: float = Field(0.5, ge=0, lt=1, description="Share of activations dropped in training.")
    paper_layers: bool = Field(False, description="Place norms and dropout as the authors' code does.")
    loss: Literal["bce", "softmax", "sampled-softmax"] = Field("sampled-softmax", description="The loss.")
    negatives: int = Field(1024, ge=1, description="Negatives a batch, for sampled-softmax.")
    sparse_updates: bool = Field(True, description="Update only the embedding rows that a step uses.")
    windows: bool = Field(True, description="Train on all of a long history, not just its newest events.")

    @property
    def sparse(self) -> bool:
        """The full softmax uses every row in every step."""
        return self.sparse_updates and self.loss != "softmax"

    @model_validator(mode="after")
    def _heads_divide_dim(self) -> Self:
        if self.dim % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide dim ({self.dim})")
        return self
