"""BERT4Rec (Sun et al., 2019): the same encoder, reading both ways and filling in masked items."""

from pydantic import Field

from asrep.models.sasrec import SASRec
from asrep.training.settings import NetworkConfig


class BERT4RecConfig(NetworkConfig):
    mask_rate: float = Field(0.3, gt=0, lt=1, description="Share of the baskets hidden in training.")
    dropout: float = Field(0.2, ge=0, lt=1, description="Share of activations dropped in training.")
    # An epoch predicts only the hidden share, so it takes more of them.
    epochs: int = Field(150, ge=1, description="Passes a stage; with early stopping, the most.")
    patience: int = Field(8, ge=1, description="Epochs without a gain before a stage stops.")


class BERT4Rec(SASRec):
    config_type = BERT4RecConfig
    bidirectional = True
