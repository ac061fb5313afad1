"""BERT4Rec (Sun et al., 2019): the same encoder, reading both ways and filling in masked items."""

from pydantic import Field

from asrep.models.sasrec import SASRec
from asrep.training.settings import NetworkConfig, default


class BERT4RecConfig(NetworkConfig):
    mask_rate: float = Field(0.5, gt=0, lt=1, description="Share of the baskets hidden in training.")
    dropout: float = default(NetworkConfig, "dropout", 0.2)
    # An epoch predicts only the hidden share, so it takes more of them.
    epochs: int = default(NetworkConfig, "epochs", 150)
    patience: int = default(NetworkConfig, "patience", 8)


class BERT4Rec(SASRec):
    config_type = BERT4RecConfig
    bidirectional = True
