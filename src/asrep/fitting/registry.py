"""What fits each model of `asrep.models.registry`."""

from typing import Any

from asrep.fitting.auto.fitter import AutoFitter
from asrep.fitting.base import Fitter
from asrep.fitting.counting import BaselineFitter, LinearFitter, PopularFitter, TrendingFitter
from asrep.models.asrep import ASReP, Retrain
from asrep.models.baselines import BuyAgain, NextItemBaseline, Recent
from asrep.models.itemcor import ItemCor
from asrep.models.sasrec import BERT4Rec

FITTERS: dict[str, Fitter[Any]] = {
    "auto": AutoFitter(),
    "linear": LinearFitter(),
    "popular": PopularFitter(),
    "trending": TrendingFitter(),
    "buy-again": BaselineFitter(BuyAgain),
    "recent": BaselineFitter(Recent),
    "next-item": BaselineFitter(NextItemBaseline),
}


def _pytorch_fitters() -> dict[str, Fitter[Any]]:
    """Kept apart, since importing PyTorch takes longer than some of the others' whole fit."""
    from asrep.fitting.asrep import ASRePFitter
    from asrep.fitting.factors import FactorsFitter
    from asrep.fitting.lightgcn import LightGCNFitter
    from asrep.fitting.sequence import ReverseFitter, SequenceFitter

    return {
        "asrep": ASRePFitter(ASReP, ReverseFitter(), fine_tunes=True),
        "retrain": ASRePFitter(Retrain, ReverseFitter(), fine_tunes=False),
        "itemcor": ASRePFitter(ItemCor, LightGCNFitter(), fine_tunes=False),
        "sasrec": SequenceFitter(),
        "bert4rec": SequenceFitter(BERT4Rec),
        "bpr": FactorsFitter(),
        "lightgcn": LightGCNFitter(),
    }


def fitter_of(name: str) -> Fitter[Any]:
    """The fitter of the model with this name."""
    return FITTERS.get(name) or _pytorch_fitters()[name]
