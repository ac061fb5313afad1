"""The models by name."""

from asrep.models.asrep import ASReP
from asrep.models.auto.model import Auto
from asrep.models.base import Model
from asrep.models.bert4rec import BERT4Rec
from asrep.models.bpr import BPR
from asrep.models.buy_again import BuyAgain
from asrep.models.itemcor import ItemCor
from asrep.models.lightgcn import LightGCN
from asrep.models.linear import Linear
from asrep.models.popular import Popular
from asrep.models.retrain import Retrain
from asrep.models.sasrec import SASRec
from asrep.models.trending import Trending

MODELS: dict[str, type[Model]] = {
    "auto": Auto,
    "asrep": ASReP,
    "retrain": Retrain,
    "itemcor": ItemCor,
    "sasrec": SASRec,
    "bert4rec": BERT4Rec,
    "bpr": BPR,
    "lightgcn": LightGCN,
    "linear": Linear,
    "popular": Popular,
    "trending": Trending,
    "buy-again": BuyAgain,
}
DEFAULT_MODEL = "auto"
