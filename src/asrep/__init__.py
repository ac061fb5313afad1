"""Next-item recommendation for people with very short histories.

    events = asrep.read_events("orders.csv")
    model = asrep.train(events)
    model.recommend(["sku-1", "sku-7"], k=10)

The names in `__all__` are the public interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from asrep.errors import AsrepError, InputError

if TYPE_CHECKING:
    from asrep.data.events import Events
    from asrep.data.reading import read_events
    from asrep.evaluation.results import Evaluation
    from asrep.experiments.evaluate import evaluate
    from asrep.lifecycle.public import train
    from asrep.recommender.answers import Prior, Priors, Recommendations, RecommendedItem
    from asrep.recommender.public import Recommender, load

__all__ = [
    "AsrepError",
    "Evaluation",
    "Events",
    "InputError",
    "Prior",
    "Priors",
    "Recommendations",
    "RecommendedItem",
    "Recommender",
    "evaluate",
    "load",
    "read_events",
    "train",
]

# Imported on first use, because PyTorch takes seconds to load and `asrep --help` has no need of it.
_HOMES = {
    "Evaluation": "asrep.evaluation.results",
    "Events": "asrep.data.events",
    "Prior": "asrep.recommender.answers",
    "Priors": "asrep.recommender.answers",
    "Recommendations": "asrep.recommender.answers",
    "RecommendedItem": "asrep.recommender.answers",
    "Recommender": "asrep.recommender.public",
    "evaluate": "asrep.experiments.evaluate",
    "load": "asrep.recommender.public",
    "read_events": "asrep.data.reading",
    "train": "asrep.lifecycle.public",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'asrep' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
